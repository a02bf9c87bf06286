// How a core keeps in step with its DMA channels and the command processor.
#pragma once

#include <aie_api/aie.hpp>
#include <stdint.h>

// dataflow/sequence.py is the other side of this protocol. Buffers are touched only in functions
// that are never inlined, which keeps each access between its wait and its signal.
class Core {
public:
    Core(int32_t *memory, int32_t *mail, const uint32_t &status)
        : memory_((char *)memory), mail_(mail), status_(status) {}

    template <typename T>
    T *at(int32_t byte) const { return (T *)(memory_ + byte); }

    void enter() {
        if (is_busy_) return;
        await(GO, 0);
        for (int event = 0; event < EVENTS; event++) heard_[event] = 0;
        is_busy_ = true;
    }

    // To the lanes of a DMA channel, through its lock.
    void signal(int lock) { release(OWN_LOCKS + lock, 1); }

    void wait(int event) { await(event, heard_[event]++); }

    void barrier() {
        if (!is_busy_) return;
        for (int word = 0; word <= GO; word++) mail_[word] = 0;
        mail_[STATUS] = (int32_t)status_;
        is_busy_ = false;
        signal(STATUS_LOCK);
    }

private:
    enum { EVENTS = 16, GO = 16, STATUS = 17, STATUS_LOCK = 3, OWN_LOCKS = 48 };

    void await(int word, int32_t heard) {
        while (mail_[word] == heard) {
#ifdef AG_WHILE_WAITING
            AG_WHILE_WAITING();
#endif
        }
    }

    char *memory_;
    volatile int32_t *mail_;
    const uint32_t &status_;
    int32_t heard_[EVENTS];
    bool is_busy_ = false;
};
