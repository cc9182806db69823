/* The entry point and system calls for programs that have no C library. */

#include <asm/unistd.h>
#include <linux/errno.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the result, or a negated errno. */
static inline long raw_syscall(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                  x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
    raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) SYS_PADDED(__NR_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static int run(int argc, char **argv, char **envp);

static _Noreturn void quit(int code) {
    for (;;) SYS(exit_group, code);
}

__attribute__((used)) static void enter(long *stack) {
    char **argv = (char **)(stack + 1);
    quit(run((int)stack[0], argv, argv + stack[0] + 1));
}

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\n call enter");
#else
__asm__(".globl _start\n_start: mov x0, sp\n bl enter");
#endif

static size_t length_of(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}
