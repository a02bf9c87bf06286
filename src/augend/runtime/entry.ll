; The Python entry of every program: entry(inputs: tuple, out) -> result, or None to decline.
; With a third argument it runs nothing, and returns True where it would have run.
;
; It takes only arrays that the code can use where they are. Everything else, errors included,
; is left to binding.py. The GIL guards the descriptor, which entry.py lays out.

%Array = type {      ; NumPy's PyArrayObject; entry.py checks these offsets
  i64, ptr,          ; 0 reference count, 1 type (these two begin every object)
  ptr, i32, ptr,     ; 2 data, 3 rank, 4 shape
  ptr, ptr,          ; 5 strides, 6 base
  ptr, i32           ; 7 dtype, 8 flags
}

%Slot = type {
  ptr, i64, ptr,     ; 0 dtype, 1 rank, 2 shape
  i64, i64,          ; 3 bytes, 4 flags that an array must have
  i64,               ; 5 role: 0 in, 1 out, 2 result
  ptr                ; 6 Python callable that allocates it, or null to let NumPy do so
}

%Program = type {
  ptr,               ; 0 the count of calls so far
  i64, i64, i64,     ; 1 slots, 2 slots that are not results, 3 "in" slots
  ptr, ptr,          ; 4 the slots, 5 indices of the written ones
  ptr, i64,          ; 6 augend_run, 7 whether to release the GIL
  ptr, ptr,          ; 8 parallel_for, 9 constants
  ptr, ptr,          ; 10 cell that owns the idle scratch array, 11 callable that makes another
  ptr,               ; 12 callable that raises the error for a status
  ptr, ptr           ; 13 the ndarray type, 14 PyArray_NewFromDescr
}

@name = private constant [6 x i8] c"entry\00"
@one_integer = private constant [2 x i8] c"L\00"

; A PyMethodDef; 128 is METH_FASTCALL.
@method = constant { ptr, ptr, i32, ptr } { ptr @name, ptr @entry, i32 128, ptr null }

@_Py_NoneStruct = external global i8
@_Py_TrueStruct = external global i8
@PyTuple_Type = external global i8
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyTuple_New(i64)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_CallNoArgs(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define internal ptr @entry(ptr %self, ptr %arguments, i64 %argument_count) nounwind {
start:
  %program.at = getelementptr %Array, ptr %self, i64 0, i32 2
  %program = load ptr, ptr %program.at
  %count.at = getelementptr %Program, ptr %program, i64 0, i32 1
  %count = load i64, ptr %count.at
  %positional.at = getelementptr %Program, ptr %program, i64 0, i32 2
  %positional = load i64, ptr %positional.at
  %read.at = getelementptr %Program, ptr %program, i64 0, i32 3
  %read = load i64, ptr %read.at
  %slots.at = getelementptr %Program, ptr %program, i64 0, i32 4
  %slots = load ptr, ptr %slots.at
  %written.at = getelementptr %Program, ptr %program, i64 0, i32 5
  %written = load ptr, ptr %written.at
  %ndarray.at = getelementptr %Program, ptr %program, i64 0, i32 13
  %ndarray = load ptr, ptr %ndarray.at
  %written_count = sub i64 %count, %read
  ; One block holds the frame (four words and a pointer per slot) and each slot's object.
  %both = shl i64 %count, 1
  %words = add i64 %both, 4
  %frame = alloca ptr, i64 %words
  %pointers = getelementptr ptr, ptr %frame, i64 4
  %objects = getelementptr ptr, ptr %pointers, i64 %count
  %enough = icmp sge i64 %argument_count, 2
  br i1 %enough, label %unpack, label %decline

unpack:
  %inputs = load ptr, ptr %arguments
  %out.at = getelementptr ptr, ptr %arguments, i64 1
  %out = load ptr, ptr %out.at
  %inputs.type.at = getelementptr %Array, ptr %inputs, i64 0, i32 1
  %inputs.type = load ptr, ptr %inputs.type.at
  %inputs.is_tuple = icmp eq ptr %inputs.type, @PyTuple_Type
  br i1 %inputs.is_tuple, label %count_inputs, label %decline

count_inputs:
  %passed = call i64 @PyTuple_Size(ptr %inputs)
  %out.type.at = getelementptr %Array, ptr %out, i64 0, i32 1
  %out.type = load ptr, ptr %out.type.at
  %out.is_tuple = icmp eq ptr %out.type, @PyTuple_Type
  %out.is_given = icmp ne ptr %out, @_Py_NoneStruct
  %zero_or_one = zext i1 %out.is_given to i64
  br i1 %out.is_tuple, label %count_outputs, label %check_counts

count_outputs:
  %several = call i64 @PyTuple_Size(ptr %out)
  br label %check_counts

; The first %given slots come from the caller. The rest are results to allocate.
check_counts:
  %outputs = phi i64 [ %zero_or_one, %count_inputs ], [ %several, %count_outputs ]
  %given = add i64 %passed, %outputs
  %all_positional = icmp eq i64 %passed, %positional
  %only_read = icmp eq i64 %passed, %read
  %passed.ok = or i1 %all_positional, %only_read
  %wanted = select i1 %out.is_given, i64 %count, i64 %positional
  %given.ok = icmp eq i64 %given, %wanted
  %counts.ok = and i1 %passed.ok, %given.ok
  %last_positional_role = zext i1 %all_positional to i64
  br i1 %counts.ok, label %bind, label %decline

; For each given slot: find its object and check it.
bind:
  %i = phi i64 [ 0, %check_counts ], [ %i.next, %bound ]
  %taken = phi i64 [ 0, %check_counts ], [ %taken.next, %bound ]
  %i.more = icmp slt i64 %i, %given
  br i1 %i.more, label %choose_source, label %overlaps

choose_source:
  %slot = getelementptr %Slot, ptr %slots, i64 %i
  %role.at = getelementptr %Slot, ptr %slot, i64 0, i32 5
  %role = load i64, ptr %role.at
  %is_positional = icmp ule i64 %role, %last_positional_role
  %step = zext i1 %is_positional to i64
  %taken.next = add i64 %taken, %step
  %in_tuple = or i1 %is_positional, %out.is_tuple
  br i1 %in_tuple, label %take_item, label %check_type

take_item:
  %tuple = select i1 %is_positional, ptr %inputs, ptr %out
  %out.index = sub i64 %i, %taken
  %index = select i1 %is_positional, i64 %taken, i64 %out.index
  %item = call ptr @PyTuple_GetItem(ptr %tuple, i64 %index)
  br label %check_type

check_type:
  %array = phi ptr [ %out, %choose_source ], [ %item, %take_item ]
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, %ndarray
  br i1 %is_array, label %check_dtype, label %decline

check_dtype:
  %dtype.at = getelementptr %Array, ptr %array, i64 0, i32 7
  %dtype = load ptr, ptr %dtype.at
  %slot.dtype = load ptr, ptr %slot
  %dtype.same = icmp eq ptr %dtype, %slot.dtype
  br i1 %dtype.same, label %check_layout, label %compare_dtype

compare_dtype:  ; An unpickled array has an equal dtype in another object. 2 is Py_EQ.
  %comparison = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %slot.dtype, i32 2)
  %dtype.equal = icmp eq i32 %comparison, 1
  br i1 %dtype.equal, label %check_layout, label %decline

check_layout:
  %flags.at = getelementptr %Array, ptr %array, i64 0, i32 8
  %flags = load i32, ptr %flags.at
  %slot.flags.at = getelementptr %Slot, ptr %slot, i64 0, i32 4
  %slot.flags = load i32, ptr %slot.flags.at
  %flags.held = and i32 %flags, %slot.flags
  %flags.ok = icmp eq i32 %flags.held, %slot.flags
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %rank = load i32, ptr %rank.at
  %slot.rank.at = getelementptr %Slot, ptr %slot, i64 0, i32 1
  %slot.rank = load i32, ptr %slot.rank.at
  %rank.ok = icmp eq i32 %rank, %slot.rank
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %slot.shape.at = getelementptr %Slot, ptr %slot, i64 0, i32 2
  %slot.shape = load ptr, ptr %slot.shape.at
  %layout.ok = and i1 %flags.ok, %rank.ok
  br i1 %layout.ok, label %axes, label %decline

axes:
  %axis = phi i32 [ 0, %check_layout ], [ %axis.next, %check_axis ]
  %axis.more = icmp slt i32 %axis, %rank
  br i1 %axis.more, label %check_axis, label %bound

check_axis:
  %extent.at = getelementptr i64, ptr %shape, i32 %axis
  %extent = load i64, ptr %extent.at
  %slot.extent.at = getelementptr i64, ptr %slot.shape, i32 %axis
  %slot.extent = load i64, ptr %slot.extent.at
  %axis.next = add i32 %axis, 1
  %extent.ok = icmp eq i64 %extent, %slot.extent
  br i1 %extent.ok, label %axes, label %decline

bound:
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %pointer.at = getelementptr ptr, ptr %pointers, i64 %i
  store ptr %data, ptr %pointer.at
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  store ptr %array, ptr %object.at
  %i.next = add i64 %i, 1
  br label %bind

; No given array that is written may share a byte with another given array.
overlaps:
  %w = phi i64 [ 0, %bind ], [ %w.next, %others ]
  %written_given = sub i64 %given, %read
  %w.more = icmp slt i64 %w, %written_given
  br i1 %w.more, label %measure, label %accept

measure:
  %w.next = add i64 %w, 1
  %a.at = getelementptr i64, ptr %written, i64 %w
  %a = load i64, ptr %a.at
  %a.start.at = getelementptr ptr, ptr %pointers, i64 %a
  %a.start = load i64, ptr %a.start.at
  %a.bytes.at = getelementptr %Slot, ptr %slots, i64 %a, i32 3
  %a.bytes = load i64, ptr %a.bytes.at
  %a.end = add i64 %a.start, %a.bytes
  br label %others

others:
  %b = phi i64 [ 0, %measure ], [ %b.next, %intersect ]
  %b.more = icmp slt i64 %b, %given
  br i1 %b.more, label %intersect, label %overlaps

intersect:
  %b.next = add i64 %b, 1
  %b.start.at = getelementptr ptr, ptr %pointers, i64 %b
  %b.start = load i64, ptr %b.start.at
  %b.bytes.at = getelementptr %Slot, ptr %slots, i64 %b, i32 3
  %b.bytes = load i64, ptr %b.bytes.at
  %b.end = add i64 %b.start, %b.bytes
  %shared.start = call i64 @llvm.umax.i64(i64 %a.start, i64 %b.start)
  %shared.end = call i64 @llvm.umin.i64(i64 %a.end, i64 %b.end)
  %disjoint = icmp uge i64 %shared.start, %shared.end
  %itself = icmp eq i64 %a, %b
  %harmless = or i1 %disjoint, %itself
  br i1 %harmless, label %others, label %decline

accept:
  %dry_run = icmp ne i64 %argument_count, 2
  br i1 %dry_run, label %answer, label %commit

commit:
  %calls.at = load ptr, ptr %program
  %calls = load i64, ptr %calls.at
  %calls.next = add i64 %calls, 1
  store i64 %calls.next, ptr %calls.at
  %single = icmp eq i64 %written_count, 1
  br i1 %single, label %collect, label %new_tuple

new_tuple:
  %results = call ptr @PyTuple_New(i64 %written_count)
  %results.failed = icmp eq ptr %results, null
  br i1 %results.failed, label %error, label %collect

; %result owns a reference to each written array: it is that array, or a tuple of them.
collect:
  %r = phi i64 [ 0, %commit ], [ 0, %new_tuple ], [ 1, %keep ], [ %r.next, %append ]
  %result = phi ptr [ null, %commit ], [ %results, %new_tuple ], [ %kept, %keep ],
                    [ %result, %append ]
  %r.more = icmp slt i64 %r, %written_count
  br i1 %r.more, label %next_result, label %take_scratch

next_result:
  %s.at = getelementptr i64, ptr %written, i64 %r
  %s = load i64, ptr %s.at
  %s.is_given = icmp slt i64 %s, %given
  br i1 %s.is_given, label %reuse, label %allocate

reuse:
  %own.at = getelementptr ptr, ptr %objects, i64 %s
  %own = load ptr, ptr %own.at
  call void @Py_IncRef(ptr %own)
  br label %keep

allocate:
  %s.slot = getelementptr %Slot, ptr %slots, i64 %s
  %allocator.at = getelementptr %Slot, ptr %s.slot, i64 0, i32 6
  %allocator = load ptr, ptr %allocator.at
  %is_small = icmp eq ptr %allocator, null
  br i1 %is_small, label %allocate_small, label %allocate_large

allocate_small:
  %s.dtype = load ptr, ptr %s.slot
  %s.rank.at = getelementptr %Slot, ptr %s.slot, i64 0, i32 1
  %s.rank = load i32, ptr %s.rank.at
  %s.shape.at = getelementptr %Slot, ptr %s.slot, i64 0, i32 2
  %s.shape = load ptr, ptr %s.shape.at
  %new_array.at = getelementptr %Program, ptr %program, i64 0, i32 14
  %new_array = load ptr, ptr %new_array.at
  call void @Py_IncRef(ptr %s.dtype)  ; The next call steals a reference.
  %small = call ptr %new_array(ptr %ndarray, ptr %s.dtype, i32 %s.rank, ptr %s.shape,
                               ptr null, ptr null, i32 0, ptr null)
  br label %allocated

allocate_large:
  %large = call ptr @PyObject_CallNoArgs(ptr %allocator)
  br label %allocated

allocated:
  %fresh = phi ptr [ %small, %allocate_small ], [ %large, %allocate_large ]
  %fresh.failed = icmp eq ptr %fresh, null
  br i1 %fresh.failed, label %abandon, label %bind_fresh

bind_fresh:
  %fresh.data.at = getelementptr %Array, ptr %fresh, i64 0, i32 2
  %fresh.data = load ptr, ptr %fresh.data.at
  %fresh.pointer.at = getelementptr ptr, ptr %pointers, i64 %s
  store ptr %fresh.data, ptr %fresh.pointer.at
  br label %keep

keep:
  %kept = phi ptr [ %own, %reuse ], [ %fresh, %bind_fresh ]
  br i1 %single, label %collect, label %append

append:
  call i32 @PyTuple_SetItem(ptr %result, i64 %r, ptr %kept)
  %r.next = add i64 %r, 1
  br label %collect

; The cell is empty while another call runs, or if one was running when this process forked off.
take_scratch:
  %cell.at = getelementptr %Program, ptr %program, i64 0, i32 10
  %cell = load ptr, ptr %cell.at
  %idle = load ptr, ptr %cell
  store ptr null, ptr %cell
  %in_use = icmp eq ptr %idle, null
  br i1 %in_use, label %make_scratch, label %fill_frame

make_scratch:
  %maker.at = getelementptr %Program, ptr %program, i64 0, i32 11
  %maker = load ptr, ptr %maker.at
  %made = call ptr @PyObject_CallNoArgs(ptr %maker)
  %made.failed = icmp eq ptr %made, null
  br i1 %made.failed, label %abandon, label %fill_frame

fill_frame:
  %scratch = phi ptr [ %idle, %take_scratch ], [ %made, %make_scratch ]
  store i64 0, ptr %frame
  %parallel_for.at = getelementptr %Program, ptr %program, i64 0, i32 8
  %parallel_for = load ptr, ptr %parallel_for.at
  %frame.1 = getelementptr ptr, ptr %frame, i64 1
  store ptr %parallel_for, ptr %frame.1
  %scratch.data.at = getelementptr %Array, ptr %scratch, i64 0, i32 2
  %scratch.data = load ptr, ptr %scratch.data.at
  %frame.2 = getelementptr ptr, ptr %frame, i64 2
  store ptr %scratch.data, ptr %frame.2
  %constants.at = getelementptr %Program, ptr %program, i64 0, i32 9
  %constants = load ptr, ptr %constants.at
  %frame.3 = getelementptr ptr, ptr %frame, i64 3
  store ptr %constants, ptr %frame.3
  %run.at = getelementptr %Program, ptr %program, i64 0, i32 6
  %run = load ptr, ptr %run.at
  %release.at = getelementptr %Program, ptr %program, i64 0, i32 7
  %release = load i64, ptr %release.at
  %hold = icmp eq i64 %release, 0
  ; From modes.py. The pool's threads start in here, so they inherit the defaults too.
  %modes = call i64 @enter_default_modes()
  br i1 %hold, label %run_with_gil, label %run_without_gil

run_with_gil:
  call void %run(ptr %frame)
  br label %return_scratch

run_without_gil:
  %thread = call ptr @PyEval_SaveThread()
  call void %run(ptr %frame)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %return_scratch

return_scratch:  ; Ours is the warmest. It replaces any that another call left meanwhile.
  call void @restore_modes(i64 %modes)
  %spare = load ptr, ptr %cell
  store ptr %scratch, ptr %cell
  call void @Py_DecRef(ptr %spare)
  %status = load i64, ptr %frame
  %succeeded = icmp eq i64 %status, 0
  br i1 %succeeded, label %done, label %raise

done:
  ret ptr %result

raise:
  %fail.at = getelementptr %Program, ptr %program, i64 0, i32 12
  %fail = load ptr, ptr %fail.at
  call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %fail, ptr @one_integer, i64 %status)
  br label %abandon

abandon:
  call void @Py_DecRef(ptr %result)
  br label %error

error:
  ret ptr null

decline:
  br label %answer

answer:
  %verdict = phi ptr [ @_Py_NoneStruct, %decline ], [ @_Py_TrueStruct, %accept ]
  call void @Py_IncRef(ptr %verdict)
  ret ptr %verdict
}
