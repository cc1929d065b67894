/* Starts Python inside the DuckDB CLI and hands over to extension.py. It needs the headers of
   neither. build.py defines LIBPYTHON and INTERPRETER, the paths of the user's Python. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

struct access { void (*set_error)(void *info, const char *message); };

#define PYTHON(result, name, ...) ((result (*)(__VA_ARGS__))dlsym(python, #name))

static volatile int interrupt_socket = -1; /* extension.py sets it */
static struct sigaction cli_handler;

/* The CLI stops a statement between batches. Python has to stop the batch itself. */
static void on_interrupt(int number) {
    int saved = errno;
    char byte = (char)number;
    (void)!write(interrupt_socket, &byte, 1);
    errno = saved;
    cli_handler.sa_handler(number);
}

static void share_interrupts(void) {
    sigaction(SIGINT, NULL, &cli_handler);
    struct sigaction ours = cli_handler;
    ours.sa_handler = on_interrupt;
    if (cli_handler.sa_handler != SIG_DFL && cli_handler.sa_handler != SIG_IGN &&
        !(cli_handler.sa_flags & SA_SIGINFO))
        sigaction(SIGINT, &ours, NULL);
}

bool tabfm_sql_init_c_api(void *info, struct access *access) {
    void *python = dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL);
    if (!python) {
        access->set_error(info, dlerror());
        return false;
    }
    if (!PYTHON(int, Py_IsInitialized, void)()) {
        /* Python finds its virtual environment from the program's name. */
        void *name = PYTHON(void *, Py_DecodeLocale, const char *, size_t *)(INTERPRETER, NULL);
        PYTHON(void, Py_SetProgramName, void *)(name);
        PYTHON(void, Py_InitializeEx, int)(0); /* without signal handlers */
        PYTHON(void *, PyEval_SaveThread, void)();
        share_interrupts();
    }
    char code[200];
    snprintf(code, sizeof code, "from tabfm_sql.extension.extension import load; load(%p, %p, %p)",
             info, (void *)access, (void *)&interrupt_socket);
    int state = PYTHON(int, PyGILState_Ensure, void)();
    bool loaded = PYTHON(int, PyRun_SimpleString, const char *)(code) == 0;
    PYTHON(void, PyGILState_Release, int)(state);
    if (!loaded)
        access->set_error(info, "tabfm-sql could not start. Run `tabfm-sql doctor`.");
    return loaded;
}
