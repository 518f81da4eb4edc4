// Calls the plugin, takes the address of free, and exits from a signal handler.
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>

static void leave(int signal) { exit(7); }

int main(int count, char **arguments) {
    void (*volatile release)(void *) = free;
    release(NULL);
    void (*on_host)(void) = dlsym(dlopen(arguments[1], RTLD_NOW), "on_host");
    on_host();
    signal(SIGALRM, leave);
    raise(SIGALRM);
}
