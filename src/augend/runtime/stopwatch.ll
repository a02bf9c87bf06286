; Runs a table of steps, and reads the monotonic clock whenever it reaches the next of `stops`.

declare i32 @clock_gettime(i32, ptr)

define void @timed(ptr %frame, ptr %steps, ptr %stops, i64 %count, ptr %clocks) {
start:
  br label %next

next:
  %step = phi i64 [0, %start], [%step.next, %run], [%step, %read]
  %stop = phi i64 [0, %start], [%stop, %run], [%stop.next, %read]
  %end.at = getelementptr i64, ptr %stops, i64 %stop
  %end = load i64, ptr %end.at
  %reached = icmp eq i64 %step, %end
  br i1 %reached, label %read, label %run

run:
  %function.at = getelementptr {ptr, ptr}, ptr %steps, i64 %step, i32 0
  %function = load ptr, ptr %function.at
  %places.at = getelementptr {ptr, ptr}, ptr %steps, i64 %step, i32 1
  %places = load ptr, ptr %places.at
  call void %function(ptr %frame, ptr %places)
  %step.next = add i64 %step, 1
  br label %next

read:
  %clock = getelementptr {i64, i64}, ptr %clocks, i64 %stop
  call i32 @clock_gettime(i32 1, ptr %clock)
  %stop.next = add i64 %stop, 1
  %done = icmp eq i64 %stop.next, %count
  br i1 %done, label %finish, label %next

finish:
  ret void
}
