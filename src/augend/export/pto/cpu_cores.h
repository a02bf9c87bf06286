// Runs a launch on pto-isa's CPU simulator, which has no events between the sides of a core.
// Each core in turn gets three threads: its cube, and its two vector cores.
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace cores {
constexpr int CUBE = 2, EVENTS = 16;
inline std::mutex lock;
inline std::condition_variable changed;
inline int to_vector[2][EVENTS], to_cube[2][EVENTS];
inline thread_local int self;

inline void give(int& counter) {
    std::lock_guard<std::mutex> held(lock);
    ++counter;
    changed.notify_all();
}

inline void take(int& counter) {
    std::unique_lock<std::mutex> held(lock);
    if (!changed.wait_for(held, std::chrono::minutes(5), [&] { return counter > 0; })) {
        std::fputs("failed: the sides of a core wait for each other\n", stderr);
        std::_Exit(2);
    }
    --counter;
}

template <typename Cube, typename Vector>
void run(int count, Cube cube, Vector vector) {
    for (int core = 0; core < count; ++core) {
        auto part = [&](int which) {
            self = which;
#ifdef AUGEND_A5
            pto::NPUMemoryModel::Instance().Initialize(pto::NPUArch::A5);
#endif
            pto::cpu_sim::set_execution_context(core, which % 2, which == CUBE ? 1 : 2);
            which == CUBE ? cube() : vector();
        };
        std::thread threads[] = {std::thread(part, 0), std::thread(part, 1), std::thread(part, 2)};
        for (auto& thread : threads) thread.join();
    }
}
}  // namespace cores

// On A5 the cube numbers the second vector core's events from 16.
inline void __builtin_cce_set_intra_block(pipe_t, int event) {
    using namespace cores;
    give(self == CUBE ? to_vector[event / EVENTS][event % EVENTS] : to_cube[self][event]);
}

inline void __builtin_cce_wait_intra_block(pipe_t, int event) {
    using namespace cores;
    take(self == CUBE ? to_cube[event / EVENTS][event % EVENTS] : to_vector[self][event]);
}

// On A2 both vector cores take part in every event.
#define FFTS_MODE_VAL 2
inline void set_ffts_base_addr(uint64_t) {}
inline uint16_t getFFTSMsg(int, int event) { return event; }

inline void __builtin_cce_ffts_cross_core_sync(pipe_t pipe, int event) {
    __builtin_cce_set_intra_block(pipe, event);
    if (cores::self == cores::CUBE) __builtin_cce_set_intra_block(pipe, event + cores::EVENTS);
}

inline void __builtin_cce_wait_flag_dev(int event) {
    __builtin_cce_wait_intra_block(PIPE_S, event);
    if (cores::self == cores::CUBE) __builtin_cce_wait_intra_block(PIPE_S, event + cores::EVENTS);
}
