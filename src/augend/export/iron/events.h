// How a core keeps in step with its DMA channels and the command processor.
#pragma once

#include <aie_api/aie.hpp>
#include <stdint.h>

// Buffers are touched only in functions that are never inlined, which keeps each access between
// its wait and its signal.
class Core {
public:
    Core(int32_t place, int32_t *memory, int32_t *mail)
        : place_(place), memory_((char *)memory), mail_(mail) {}

    template <typename T>
    T *at(int32_t byte) const { return (T *)(memory_ + byte); }

    int32_t number() const { return number_; }
    uint32_t &status() { return status_; }

    void wait(int lock) { acquire_greater_equal(OWN_LOCKS + lock, 1); }
    void signal(int lock) { release(OWN_LOCKS + lock, 1); }

    // Ends the last stage. If this core is among the next one's, it waits to be told to start.
    __attribute__((noinline)) bool enter(int32_t columns, int32_t cores) {
        if (is_busy_) report();
        int32_t column = place_ & (COLUMNS - 1);
        number_ = (uint32_t)place_ / COLUMNS * columns + column;
        is_busy_ = column < columns && number_ < cores;
        if (is_busy_) wait(GO);
        return is_busy_;
    }

    void barrier() {
        report();
        wait(GO);
    }

    // Every core reports at the end, whether it was busy or not.
    void finish() { report(); }

private:
    enum { COLUMNS = 8, GO = 1, STATUS = 2, OWN_LOCKS = 48 };

    __attribute__((noinline)) void report() {
        *mail_ = (int32_t)status_;
        signal(STATUS);
    }

    int32_t place_, number_ = 0;
    char *memory_;
    volatile int32_t *mail_;
    uint32_t status_ = 0;
    bool is_busy_ = false;
};
