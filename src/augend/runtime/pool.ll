; The thread pool. The caller is worker 0, and up to 255 threads help it.
;
; Each worker has a lane with a contiguous share of the indices. It takes them from the front, and
; then takes what is left in the other lanes from the back. The caller waits for tasks and never
; for threads, so a worker that is asleep or descheduled is simply not missed.
;
; A lane's share is one word, changed by compare-and-swap:
;
;     bits 56-63  the highest worker that may take part
;     bits 28-55  the end of the share
;     bits  0-27  its next index
;
; The word alone says whether a worker may take an index, so it does not matter how long ago the
; worker read it. Only after taking one does it read the lane's task, and the caller cannot move on
; to another loop until that index is reported finished.

%Lane = type {       ; 256 bytes: what changes with each loop is kept apart from what does not
  i64,               ; 0 the share
  i64,               ; 1 ticket: a count of loops in the high bits, this loop's threads in the low 9
  ptr, ptr, i64,     ; 2 task, 3 context, 4 what to add to an index
  [11 x i64],
  i64,               ; 6 whether the worker is asleep or about to be
  i64,               ; 7 its pthread_t
  [14 x i64]         ; 8 the sem_t it sleeps on
}

@lanes = internal global [256 x %Lane] zeroinitializer, align 128
@finished = internal global [16 x i64] zeroinitializer, align 128  ; tasks that threads have run

; The rest belongs to the call that holds @busy.
@busy = internal global i64 0, align 128
@workers = global i64 0
@loops = internal global i64 0
@awaited = internal global i64 0  ; what @finished reads between loops
@avoided = internal global i32 0  ; the core that the threads keep off

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @pthread_setaffinity_np(i64, i64, ptr)
declare i32 @sigfillset(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)
declare i32 @clock_gettime(i32, ptr)
declare ptr @memset(ptr, i32, i64)

; Calls task(context, index, worker) for each index below %count.
define void @parallel_for(ptr %task, ptr %context, i64 %count, i64 %threads) nounwind {
start:
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %wanted = call i64 @llvm.smin.i64(i64 %useful, i64 256)
  %is_parallel = icmp sgt i64 %wanted, 1
  br i1 %is_parallel, label %lock, label %alone

lock:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %is_ours = icmp eq i64 %was_busy, 0
  br i1 %is_ours, label %prepare, label %alone

alone:
  %index = phi i64 [ 0, %start ], [ 0, %lock ], [ %index.next, %run_alone ]
  %index.more = icmp slt i64 %index, %count
  br i1 %index.more, label %run_alone, label %done

run_alone:
  call void %task(ptr %context, i64 %index, i64 0)
  %index.next = add i64 %index, 1
  br label %alone

prepare:
  %team = call i64 @muster(i64 %wanted)
  %highest = sub i64 %team, 1
  %highest.bits = shl i64 %highest, 56
  br label %batch

batch:  ; One pass, unless there are more indices than fit a share's 28 bits.
  %base = phi i64 [ 0, %prepare ], [ %base.next, %batch_done ]
  %left = sub i64 %count, %base
  %size = call i64 @llvm.smin.i64(i64 %left, i64 u0xFFFFFFF)
  %loops = load i64, ptr @loops
  %loops.next = add i64 %loops, 512
  store i64 %loops.next, ptr @loops
  %ticket = or i64 %loops.next, %team
  br label %publish

publish:  ; Downwards, so that a worker with a ticket knows that those it wakes have theirs.
  %w = phi i64 [ %highest, %batch ], [ %w.next, %publish ]
  %end = phi i64 [ %size, %batch ], [ %first, %publish ]
  %scaled = mul i64 %size, %w
  %rounded = add i64 %scaled, %highest  ; Up: the caller starts first, so it gets any odd index.
  %first = udiv i64 %rounded, %team
  %lane = getelementptr %Lane, ptr @lanes, i64 %w
  %task.at = getelementptr %Lane, ptr %lane, i64 0, i32 2
  store ptr %task, ptr %task.at
  %context.at = getelementptr %Lane, ptr %lane, i64 0, i32 3
  store ptr %context, ptr %context.at
  %base.at = getelementptr %Lane, ptr %lane, i64 0, i32 4
  store i64 %base, ptr %base.at
  %end.bits = shl i64 %end, 28
  %range = or i64 %end.bits, %first
  %share = or i64 %range, %highest.bits
  store atomic i64 %share, ptr %lane release, align 8
  %ticket.at = getelementptr %Lane, ptr %lane, i64 0, i32 1
  store atomic i64 %ticket, ptr %ticket.at release, align 8
  %w.next = sub i64 %w, 1
  %w.more = icmp sgt i64 %w, 0
  br i1 %w.more, label %publish, label %take_part

take_part:
  %ours = call i64 @work(i64 0, i64 %team)
  %theirs = sub i64 %size, %ours
  %before = load i64, ptr @awaited
  %awaited = add i64 %before, %theirs
  store i64 %awaited, ptr @awaited
  br label %wait

wait:
  %spins = phi i64 [ 0, %take_part ], [ %spins.next, %spin ], [ %spins, %give_way ]
  %finished = load atomic i64, ptr @finished acquire, align 8
  %all_finished = icmp eq i64 %finished, %awaited
  br i1 %all_finished, label %batch_done, label %spin

spin:
  call void @SPIN_HINT()
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 16384
  br i1 %patient, label %wait, label %give_way

give_way:  ; The worker that we wait for may need this core.
  call i32 @sched_yield()
  br label %wait

batch_done:
  %base.next = add i64 %base, %size
  %base.more = icmp slt i64 %base.next, %count
  br i1 %base.more, label %batch, label %unlock

unlock:
  store atomic i64 0, ptr @busy release, align 8
  br label %done

done:
  ret void
}

; For code that was planned for more threads than it may use. A context starts with the frame,
; whose fourth word is the table, and the word before the table is the limit.
define void @limited_for(ptr %task, ptr %context, i64 %count, i64 %threads) nounwind {
  %frame = load ptr, ptr %context
  %table.at = getelementptr ptr, ptr %frame, i64 3
  %table = load ptr, ptr %table.at
  %limit.at = getelementptr i64, ptr %table, i64 -1
  %limit = load i64, ptr %limit.at
  %allowed = call i64 @llvm.smin.i64(i64 %threads, i64 %limit)
  call void @parallel_for(ptr %task, ptr %context, i64 %count, i64 %allowed)
  ret void
}

; Starts any missing threads. Returns the size of the team: %wanted, unless the system refuses.
;
; Linux likes to wake a thread on the core of its waker, where it would wait for the very call it
; should help. So before threads start or wake, the caller's core is taken out of their affinity.
define internal i64 @muster(i64 %wanted) nounwind {
start:
  %mask = alloca [16 x i64]  ; a sigset_t or a cpu_set_t
  %signals = alloca [16 x i64]
  %existing = load i64, ptr @workers
  %needed = sub i64 %wanted, 1
  %enough = icmp sge i64 %existing, %needed
  br i1 %enough, label %check_sleep, label %block_signals

check_sleep:
  %asleep.at = getelementptr %Lane, ptr @lanes, i64 1, i32 6
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %is_awake = icmp eq i64 %asleep, 0
  br i1 %is_awake, label %done, label %check_core

block_signals:  ; Threads inherit the mask, which leaves signals to Python's. 2 is SIG_SETMASK.
  call i32 @sigfillset(ptr %mask)
  call i32 @pthread_sigmask(i32 2, ptr %mask, ptr %signals)
  br label %create

create:
  %have = phi i64 [ %existing, %block_signals ], [ %new, %created ]
  %new = add i64 %have, 1
  %semaphore = getelementptr %Lane, ptr @lanes, i64 %new, i32 8
  call i32 @sem_init(ptr %semaphore, i32 0, i32 0)
  %thread.at = getelementptr %Lane, ptr @lanes, i64 %new, i32 7
  %argument = inttoptr i64 %new to ptr
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @serve, ptr %argument)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %created, label %restore_signals

created:
  store i64 %new, ptr @workers
  %new.more = icmp slt i64 %new, %needed
  br i1 %new.more, label %create, label %restore_signals

restore_signals:
  call i32 @pthread_sigmask(i32 2, ptr %signals, ptr null)
  store i32 -1, ptr @avoided
  br label %check_core

check_core:
  %core = call i32 @sched_getcpu()
  %avoided = load i32, ptr @avoided
  %moved = icmp ne i32 %core, %avoided
  %fits_mask = icmp ult i32 %core, 1024
  %must_steer = and i1 %moved, %fits_mask
  br i1 %must_steer, label %read_affinity, label %done

read_affinity:
  store i32 %core, ptr @avoided
  %unreadable = call i32 @sched_getaffinity(i32 0, i64 128, ptr %mask)
  %readable = icmp eq i32 %unreadable, 0
  br i1 %readable, label %exclude, label %done

exclude:  ; If that leaves no core, the kernel refuses the mask and nothing changes.
  %byte.index = lshr i32 %core, 3
  %byte.at = getelementptr i8, ptr %mask, i32 %byte.index
  %byte = load i8, ptr %byte.at
  %shift = trunc i32 %core to i8
  %keep = call i8 @llvm.fshl.i8(i8 -2, i8 -2, i8 %shift)
  %byte.new = and i8 %byte, %keep
  store i8 %byte.new, ptr %byte.at
  %all = load i64, ptr @workers
  br label %steer

steer:
  %w = phi i64 [ %all, %exclude ], [ %w.next, %steer_one ]
  %w.more = icmp sgt i64 %w, 0
  br i1 %w.more, label %steer_one, label %done

steer_one:
  %handle.at = getelementptr %Lane, ptr @lanes, i64 %w, i32 7
  %handle = load i64, ptr %handle.at
  call i32 @pthread_setaffinity_np(i64 %handle, i64 128, ptr %mask)
  %w.next = sub i64 %w, 1
  br label %steer

done:
  %workers = load i64, ptr @workers
  %available = add i64 %workers, 1
  %team = call i64 @llvm.smin.i64(i64 %wanted, i64 %available)
  ret i64 %team
}

; Wakes two more workers, and runs tasks until no lane has any. Returns how many it ran.
define internal i64 @work(i64 %worker, i64 %team) nounwind {
start:
  ; With the fence in @serve: either a worker sees its ticket, or we see that it sleeps.
  fence seq_cst
  ; Waking is a system call, so it spreads as a binary tree instead of holding up the caller.
  %twice = shl i64 %worker, 1
  %third = add i64 %twice, 3
  %child.end = call i64 @llvm.smin.i64(i64 %third, i64 %team)
  br label %children

children:
  %previous = phi i64 [ %twice, %start ], [ %child, %check_child ], [ %child, %wake ]
  %child = add i64 %previous, 1
  %child.more = icmp slt i64 %child, %child.end
  br i1 %child.more, label %check_child, label %visit

check_child:
  %asleep.at = getelementptr %Lane, ptr @lanes, i64 %child, i32 6
  %asleep = load atomic i64, ptr %asleep.at monotonic, align 8
  %is_awake = icmp eq i64 %asleep, 0
  br i1 %is_awake, label %children, label %wake

wake:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  %semaphore = getelementptr %Lane, ptr @lanes, i64 %child, i32 8
  call i32 @sem_post(ptr %semaphore)
  br label %children

visit:
  %owner = phi i64 [ %worker, %children ], [ %owner.next, %next_lane ]
  %total = phi i64 [ 0, %children ], [ %total.next, %next_lane ]
  %lane = getelementptr %Lane, ptr @lanes, i64 %owner
  %is_own = icmp eq i64 %owner, %worker
  %change = select i1 %is_own, i64 1, i64 -268435456  ; Raise the next index, or lower the end.
  br label %look

look:
  %ran = phi i64 [ 0, %visit ], [ %ran, %take ], [ %ran.next, %run ]
  %share = load atomic i64, ptr %lane monotonic, align 8
  %next = and i64 %share, u0xFFFFFFF
  %upper = lshr i64 %share, 28
  %end = and i64 %upper, u0xFFFFFFF
  %highest = lshr i64 %share, 56
  %has_work = icmp ult i64 %next, %end
  %is_invited = icmp ule i64 %worker, %highest
  %may_take = and i1 %has_work, %is_invited
  br i1 %may_take, label %take, label %lane_done

take:
  %share.new = add i64 %share, %change
  %swap = cmpxchg ptr %lane, i64 %share, i64 %share.new acquire monotonic
  %taken = extractvalue { i64, i1 } %swap, 1
  br i1 %taken, label %run, label %look

run:
  %task.at = getelementptr %Lane, ptr %lane, i64 0, i32 2
  %task = load ptr, ptr %task.at
  %context.at = getelementptr %Lane, ptr %lane, i64 0, i32 3
  %context = load ptr, ptr %context.at
  %base.at = getelementptr %Lane, ptr %lane, i64 0, i32 4
  %base = load i64, ptr %base.at
  %last = sub i64 %end, 1
  %offset = select i1 %is_own, i64 %next, i64 %last
  %index = add i64 %base, %offset
  call void %task(ptr %context, i64 %index, i64 %worker)
  %ran.next = add i64 %ran, 1
  br label %look

lane_done:
  %is_thread = icmp ne i64 %worker, 0
  %ran_any = icmp ne i64 %ran, 0
  %must_report = and i1 %is_thread, %ran_any
  br i1 %must_report, label %report, label %next_lane

report:
  atomicrmw add ptr @finished, i64 %ran release
  br label %next_lane

next_lane:
  %total.next = add i64 %total, %ran
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %team
  %owner.next = select i1 %wraps, i64 0, i64 %following
  %seen_all = icmp eq i64 %owner.next, %worker
  br i1 %seen_all, label %done, label %visit

done:
  ret i64 %total.next
}

; A thread's life: work on each new ticket, spin for 200 us, then sleep.
define internal ptr @serve(ptr %argument) nounwind {
start:
  %time = alloca { i64, i64 }
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %worker = ptrtoint ptr %argument to i64
  %ticket.at = getelementptr %Lane, ptr @lanes, i64 %worker, i32 1
  %asleep.at = getelementptr %Lane, ptr @lanes, i64 %worker, i32 6
  %semaphore = getelementptr %Lane, ptr @lanes, i64 %worker, i32 8
  br label %idle

idle:
  %seen = phi i64 [ 0, %start ], [ %ticket, %help ], [ %seen, %awake ]
  br label %poll

poll:
  %spins = phi i64 [ 0, %idle ], [ %spins.next, %spin ], [ %spins.next, %keep_spinning ],
                   [ %spins.next, %give_way ]
  %since = phi i64 [ 0, %idle ], [ %since, %spin ], [ %since.known, %keep_spinning ],
                   [ %since.known, %give_way ]
  %ticket = load atomic i64, ptr %ticket.at acquire, align 8
  %is_new = icmp ne i64 %ticket, %seen
  br i1 %is_new, label %help, label %spin

help:
  %team = and i64 %ticket, 511
  call i64 @work(i64 %worker, i64 %team)
  br label %idle

spin:
  call void @SPIN_HINT()
  %spins.next = add i64 %spins, 1
  %phase = and i64 %spins.next, 255
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %read_clock, label %poll

read_clock:  ; 1 is CLOCK_MONOTONIC.
  call i32 @clock_gettime(i32 1, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %nanoseconds.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  %is_first = icmp eq i64 %since, 0
  %since.known = select i1 %is_first, i64 %now, i64 %since
  %waited = sub i64 %now, %since.known
  %is_tired = icmp sgt i64 %waited, 200000
  br i1 %is_tired, label %announce, label %keep_spinning

keep_spinning:
  %is_eager = icmp slt i64 %waited, 50000
  br i1 %is_eager, label %poll, label %give_way

give_way:  ; With more threads than cores, one with a task may need this core.
  call i32 @sched_yield()
  br label %poll

announce:
  store atomic i64 1, ptr %asleep.at monotonic, align 8
  fence seq_cst
  %latest = load atomic i64, ptr %ticket.at monotonic, align 8
  %just_in = icmp ne i64 %latest, %seen
  br i1 %just_in, label %awake, label %sleep

sleep:  ; A post left over from a near miss only costs another spell of spinning.
  call i32 @sem_wait(ptr %semaphore)
  br label %awake

awake:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  br label %idle
}

; For the child of a fork, which has none of the threads, nor the call that was using them.
define void @forget_threads() nounwind {
  %workers = load i64, ptr @workers
  %used = add i64 %workers, 1
  %bytes = shl i64 %used, 8
  call ptr @memset(ptr @lanes, i32 0, i64 %bytes)
  store i64 0, ptr @workers
  store i64 0, ptr @finished
  store i64 0, ptr @awaited
  store i64 0, ptr @busy
  ret void
}
