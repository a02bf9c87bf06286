// A stand-in for the cores: each is a coroutine, which the replay resumes.
#pragma once

#include <stdint.h>
#include <ucontext.h>

namespace stand_in {

enum { ACQUIRING = 1 << 8, MISALIGNED = -2, STACK = 1 << 16 };

struct Thread {
    ucontext_t context;
    int32_t number, *memory, *mail;
    char stack[STACK];
};

inline Thread threads[32], *running;
inline ucontext_t host;
inline int reason;

inline void pause(int why) {
    reason = why;
    swapcontext(&running->context, &host);
}

typedef void Entry(int32_t, int32_t *, int32_t *);
inline Entry *entry;

inline void launches() {
    for (;;) entry(running->number, running->memory, running->mail);
}

extern "C" void start_core(Entry *function, int32_t number, int32_t *memory, int32_t *mail) {
    Thread &thread = threads[number];
    entry = function;
    thread.number = number, thread.memory = memory, thread.mail = mail;
    getcontext(&thread.context);
    thread.context.uc_stack = {thread.stack, 0, STACK};
    makecontext(&thread.context, launches, 0);
}

// Gives the lock that the core releases or acquires next, or why it stopped.
extern "C" int resume_core(int32_t number) {
    running = threads + number;
    swapcontext(&host, &running->context);
    return reason;
}

inline void check_alignment(const void *address, unsigned bytes) {
    if ((uintptr_t)address % (bytes < 64 ? bytes : 64)) pause(MISALIGNED);
}

}  // namespace stand_in

inline void acquire_greater_equal(unsigned lock, unsigned count) {
    while (count--) stand_in::pause(stand_in::ACQUIRING + lock);
}

inline void release(unsigned lock, unsigned count) {
    while (count--) stand_in::pause(lock);
}
