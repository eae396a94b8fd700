// Stands in for the system's resolver, so that no test sends a DNS query.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef int Lookup(const char *, const char *, const struct addrinfo *, struct addrinfo **);

// Every name is 127.0.0.1. "double.test" is 127.0.0.2 first, and a lookup hangs for as long as the
// working directory has a file of that name.
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints,
                struct addrinfo **found) {
    Lookup *real = (Lookup *)dlsym(RTLD_NEXT, "getaddrinfo");
    if (access(name, F_OK) == 0) {
        fputs("a lookup hangs\n", stderr);
        while (access(name, F_OK) == 0) usleep(10000);
        return EAI_AGAIN;
    }
    if (strcmp(name, "double.test") != 0) return real("127.0.0.1", port, hints, found);
    int error = real("127.0.0.2", port, hints, found);
    return error ? error : real("127.0.0.1", port, hints, &(*found)->ai_next);
}
