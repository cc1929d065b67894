"""Ray takes much of its configuration only from variables, some of them as it is imported."""

# Without this, Ray turns a loopback address into the machine's own, which it finds by opening a
# socket to a public DNS server.
KEEP_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
