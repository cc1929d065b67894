"""What the whole process shares: threads, cancellation, progress, memory and the caches."""
