"""JIT compilation, array primitives, hashing, memory allocation and the thread pool."""
