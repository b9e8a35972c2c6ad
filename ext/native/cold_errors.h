/* Included before each Cython module. Every path on which an exception leaves a function ends in this call, so the
   compiler moves all of them out of the way. They are most of the code, and would thin out the rest in the caches. */
__attribute__((cold, unused)) static void __Pyx_AddTraceback(const char *, int, int, const char *);
