/* What a script runs as nvidia-smi, mpirun and the other built-in programs.
 *
 * It hands its command line to dryrack and prints the answer, so each program has one implementation.
 * The other side is dryrack/driver/tool_server.py.
 */

#include "freestanding.h"

enum { AF_UNIX = 1, SOCK_STREAM = 1, EXIT_CHANNEL = 3, UNREACHABLE = 126 };

static struct { uint16_t family; char path[108]; } address = {AF_UNIX, "/.dryrack/tools.sock"};
static char buffer[65536];

static _Noreturn void lost(void) {
    static const char text[] = "dryrack: the simulated driver is not running\n";
    SYS(write, 2, text, sizeof text - 1);
    quit(UNREACHABLE);
}

static void send_all(long fd, const void *data, size_t size) {
    for (long sent; size; size -= sent, data = (const char *)data + sent)
        if ((sent = SYS(write, fd, data, size)) < 0) quit(1);
}

static void receive_all(long fd, void *data, size_t size) {
    for (long got; size; size -= got, data = (char *)data + got)
        if ((got = SYS(read, fd, data, size)) <= 0) lost();
}

static void choose_socket(char **envp) {
    static const char key[] = "DRYRACK_TOOL_SOCKET=";
    for (; *envp; envp++) {
        size_t at = 0, length = length_of(*envp);
        while (key[at] && key[at] == (*envp)[at]) at++;
        if (key[at] || length - at >= sizeof address.path) continue;
        for (size_t from = at; from <= length; from++) address.path[from - at] = (*envp)[from];
    }
}

static int run(int argc, char **argv, char **envp) {
    choose_socket(envp);
    long server = SYS(socket, AF_UNIX, SOCK_STREAM);
    if (SYS(connect, server, &address, sizeof address) < 0) lost();

    /* The kernel lays out the arguments and the environment back to back. */
    char *last = argv[argc - 1];
    for (; *envp; envp++) last = *envp;
    if (SYS(getcwd, buffer, sizeof buffer) < 0) buffer[0] = 0;
    size_t folder = length_of(buffer) + 1, strings = last + length_of(last) + 1 - argv[0];
    uint32_t header[2] = {(uint32_t)argc, (uint32_t)(folder + strings)};
    send_all(server, header, sizeof header);
    send_all(server, buffer, folder);
    send_all(server, argv[0], strings);

    for (;;) {
        receive_all(server, header, sizeof header); /* a channel, then a length or the exit code */
        if (header[0] == EXIT_CHANNEL) return (int)header[1];
        for (size_t size; header[1]; header[1] -= size) {
            size = header[1] < sizeof buffer ? header[1] : sizeof buffer;
            receive_all(server, buffer, size);
            send_all(header[0], buffer, size);
        }
    }
}
