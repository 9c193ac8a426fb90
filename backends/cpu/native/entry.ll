; The native way into a plan; entry.py describes it.

declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyList_Size(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i32 @PyDict_Next(ptr, ptr, ptr, ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyBytes_AsString(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i64 @PyLong_AsSsize_t(ptr)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_CallObject(ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i32 @PyObject_IsTrue(ptr)
declare void @PyErr_Clear()
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

; PyArrayObject: count, type, data, ndim, shape, strides, base, dtype, flags.
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; DLTensor: data, device, ndim, dtype, shape, strides in elements, byte offset.
%DLTensor = type { i64, i64, i32, i32, ptr, ptr, i64 }
; An array or tensor that was met: the object, its data, its first byte and the one past its last,
; whether those must lie in a torch storage, and that storage once it is held.
%Seen = type { ptr, i64, i64, i64, i1, ptr }
; Two words: a number's bits and its ordinal, the least and the greatest ordinal, or an owner and an offset.
%Pair = type { i64, i64 }
; The key, the arrays and the numbers so far, each followed by its count.
%Walk = type { [$MAX_WORDS x i64], i64, [$MAX_ARRAYS x %Seen], i64, [$MAX_NUMBERS x %Pair], i64 }

; PyMethodDef, with METH_FASTCALL.
@name = internal constant [8 x i8] c"opgraph\00"
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @enter, i32 128, ptr null }

; DLPack's function that describes a tensor, the methods that give a tensor's storage, its address
; and its size, and the types Tensor and Parameter. All null until entry.py meets PyTorch.
%Torch = type { ptr, ptr, ptr, ptr, i64, i64 }
@torch = global %Torch zeroinitializer

; Adds a word to the key. Past its end, only the length grows.
define internal void @put(ptr %walk, i64 %word) {
  %length_at = getelementptr %Walk, ptr %walk, i32 0, i32 1
  %length = load i64, ptr %length_at
  %fits = icmp ult i64 %length, $MAX_WORDS
  %place = select i1 %fits, i64 %length, i64 0
  %word_at = getelementptr i64, ptr %walk, i64 %place
  store i64 %word, ptr %word_at
  %longer = add i64 %length, 1
  store i64 %longer, ptr %length_at
  ret void
}

define internal i1 @describe_array(ptr %walk, ptr %array) {
  %data_at = getelementptr %Array, ptr %array, i32 0, i32 2
  %data = load i64, ptr %data_at
  %ndim_at = getelementptr %Array, ptr %array, i32 0, i32 3
  %ndim32 = load i32, ptr %ndim_at
  %ndim = zext i32 %ndim32 to i64
  %shape_at = getelementptr %Array, ptr %array, i32 0, i32 4
  %shape = load ptr, ptr %shape_at
  %strides_at = getelementptr %Array, ptr %array, i32 0, i32 5
  %strides = load ptr, ptr %strides_at
  %dtype_at = getelementptr %Array, ptr %array, i32 0, i32 7
  %dtype = load ptr, ptr %dtype_at
  ; PyArray_Descr has its scalar type at byte 16, its byte order at 26 and its size at 40.
  %scalar_type_at = getelementptr i8, ptr %dtype, i64 16
  %scalar_type = load i64, ptr %scalar_type_at
  %order_at = getelementptr i8, ptr %dtype, i64 26
  %order = load i8, ptr %order_at
  %itemsize_at = getelementptr i8, ptr %dtype, i64 40
  %itemsize = load i64, ptr %itemsize_at
  %flags_at = getelementptr %Array, ptr %array, i32 0, i32 8
  %flags = load i32, ptr %flags_at
  %access = and i32 %flags, 1280  ; aligned and writeable
  %order32 = zext i8 %order to i32
  %traits32 = or i32 %access, %order32
  %traits = zext i32 %traits32 to i64
  %rank = shl i64 %ndim, 32
  %summary = or i64 %rank, %traits
  call void @put(ptr %walk, i64 %scalar_type)
  call void @put(ptr %walk, i64 %summary)
  %fits = call i1 @note_layout(ptr %walk, ptr %array, i64 %data, i64 %itemsize, i64 %ndim,
                               ptr %shape, ptr %strides, i1 false)
  ret i1 %fits
}

define internal i1 @describe_tensor(ptr %walk, ptr %tensor) {
entry:
  %exported_at = alloca %DLTensor
  %export = load ptr, ptr @torch
  %status = call i32 %export(ptr %tensor, ptr %exported_at)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %unfit, label %header
unfit:  ; as for a sparse or a meta tensor
  call void @PyErr_Clear()
  ret i1 false
header:
  %exported = load %DLTensor, ptr %exported_at
  %start = extractvalue %DLTensor %exported, 0
  %device = extractvalue %DLTensor %exported, 1
  %ndim32 = extractvalue %DLTensor %exported, 2
  %dtype32 = extractvalue %DLTensor %exported, 3
  %shape = extractvalue %DLTensor %exported, 4
  %strides = extractvalue %DLTensor %exported, 5
  %offset = extractvalue %DLTensor %exported, 6
  %data = add i64 %start, %offset
  %ndim = zext i32 %ndim32 to i64
  %dtype = zext i32 %dtype32 to i64  ; a byte for its kind, one for its bits, two for its lanes
  %eighths = lshr i64 %dtype, 11
  %itemsize = and i64 %eighths, 31
  %within_item = sub i64 %itemsize, 1
  %misalignment = and i64 %data, %within_item
  %rank = shl i64 %ndim, 32
  %summary = or i64 %rank, %dtype
  call void @put(ptr %walk, i64 %summary)
  call void @put(ptr %walk, i64 %device)
  call void @put(ptr %walk, i64 %misalignment)
  %fits = call i1 @note_layout(ptr %walk, ptr %tensor, i64 %data, i64 %itemsize, i64 %ndim,
                               ptr %shape, ptr %strides, i1 true)
  ret i1 %fits
}

; Adds the sizes, the strides and the overlaps with earlier arrays to the key.
define internal i1 @note_layout(ptr %walk, ptr %array, i64 %data, i64 %itemsize, i64 %ndim,
                                ptr %shape, ptr %strides, i1 %is_torch) {
entry:
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 3
  %count = load i64, ptr %count_at
  %full = icmp uge i64 %count, $MAX_ARRAYS
  %stride_unit = select i1 %is_torch, i64 %itemsize, i64 1
  %element_end = add i64 %data, %itemsize
  br i1 %full, label %unfit, label %axes
unfit:
  ret i1 false
axes:
  %axis = phi i64 [0, %entry], [%next_axis, %one_axis]
  %low = phi i64 [%data, %entry], [%lower, %one_axis]
  %high = phi i64 [%element_end, %entry], [%higher, %one_axis]
  %needs_storage = phi i1 [%is_torch, %entry], [%still_needs_storage, %one_axis]
  %more_axes = icmp ult i64 %axis, %ndim
  br i1 %more_axes, label %one_axis, label %note
one_axis:
  %size_at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size_at
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  %given_stride = load i64, ptr %stride_at
  %stride = mul i64 %given_stride, %stride_unit
  call void @put(ptr %walk, i64 %size)
  call void @put(ptr %walk, i64 %stride)
  %has_elements = icmp ne i64 %size, 0
  %still_needs_storage = and i1 %needs_storage, %has_elements
  %last = sub i64 %size, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %next_axis = add i64 %axis, 1
  br label %axes
note:
  %with_object = insertvalue %Seen zeroinitializer, ptr %array, 0
  %with_data = insertvalue %Seen %with_object, i64 %data, 1
  %with_low = insertvalue %Seen %with_data, i64 %low, 2
  %with_high = insertvalue %Seen %with_low, i64 %high, 3
  %seen = insertvalue %Seen %with_high, i1 %needs_storage, 4
  %seen_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %count
  store %Seen %seen, ptr %seen_at
  %new_count = add i64 %count, 1
  store i64 %new_count, ptr %count_at
  br label %earlier
earlier:  ; with the layouts, the distance between two arrays settles how they overlap
  %index = phi i64 [0, %note], [%next_index, %compare], [%next_index, %touching]
  %more_arrays = icmp ult i64 %index, %count
  br i1 %more_arrays, label %compare, label %done
compare:
  %other_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %index
  %other = load %Seen, ptr %other_at
  %other_low = extractvalue %Seen %other, 2
  %other_high = extractvalue %Seen %other, 3
  %starts_before = icmp ult i64 %low, %other_high
  %ends_after = icmp ugt i64 %high, %other_low
  %touch = and i1 %starts_before, %ends_after
  %next_index = add i64 %index, 1
  br i1 %touch, label %touching, label %earlier
touching:
  %other_data = extractvalue %Seen %other, 1
  %distance = sub i64 %data, %other_data
  call void @put(ptr %walk, i64 %next_index)
  call void @put(ptr %walk, i64 %distance)
  br label %earlier
done:
  ret i1 true
}

define internal i1 @note_number(ptr %walk, i64 %bits, i64 %ordinal) {
entry:
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 5
  %count = load i64, ptr %count_at
  %fits = icmp ult i64 %count, $MAX_NUMBERS
  br i1 %fits, label %note, label %done
note:
  %with_bits = insertvalue %Pair poison, i64 %bits, 0
  %number = insertvalue %Pair %with_bits, i64 %ordinal, 1
  %number_at = getelementptr %Walk, ptr %walk, i32 0, i32 4, i64 %count
  store %Pair %number, ptr %number_at
  %new_count = add i64 %count, 1
  store i64 %new_count, ptr %count_at
  br label %done
done:
  ret i1 %fits
}

; Adds an argument to the key; false if there is too much of it.
define internal i1 @describe(ptr %walk, ptr %object, i64 %depth) {
entry:
  %overflow_at = alloca i32
  %position_at = alloca i64
  %key_at = alloca ptr
  %value_at = alloca ptr
  %type_at = getelementptr %Array, ptr %object, i32 0, i32 1
  %type = load i64, ptr %type_at
  call void @put(ptr %walk, i64 %type)
  %deeper = add i64 %depth, 1
  %too_deep = icmp ugt i64 %depth, 8
  br i1 %too_deep, label %no, label %by_type
by_type:
  switch i64 %type, label %other [
    i64 $NDARRAY, label %array
    i64 $TUPLE, label %sequence
    i64 $LIST, label %sequence
    i64 $DICT, label %dict
    $NUMBER_CASES
  ]
array:
  %array_fits = call i1 @describe_array(ptr %walk, ptr %object)
  ret i1 %array_fits
sequence:
  %is_tuple = icmp eq i64 %type, $TUPLE
  %size_of = select i1 %is_tuple, ptr @PyTuple_Size, ptr @PyList_Size
  %item_of = select i1 %is_tuple, ptr @PyTuple_GetItem, ptr @PyList_GetItem
  %length = call i64 %size_of(ptr %object)
  call void @put(ptr %walk, i64 %length)
  br label %members
members:
  %index = phi i64 [0, %sequence], [%next_index, %member]
  %more = icmp slt i64 %index, %length
  br i1 %more, label %member, label %yes
member:
  %item = call ptr %item_of(ptr %object, i64 %index)
  %item_fits = call i1 @describe(ptr %walk, ptr %item, i64 %deeper)
  %next_index = add i64 %index, 1
  br i1 %item_fits, label %members, label %no
dict:
  store i64 0, ptr %position_at
  br label %pairs
pairs:
  %found = call i32 @PyDict_Next(ptr %object, ptr %position_at, ptr %key_at, ptr %value_at)
  %has_pair = icmp ne i32 %found, 0
  br i1 %has_pair, label %pair, label %dict_end
pair:
  %key = load ptr, ptr %key_at
  %value = load ptr, ptr %value_at
  %key_fits = call i1 @describe(ptr %walk, ptr %key, i64 %deeper)
  %value_fits = call i1 @describe(ptr %walk, ptr %value, i64 %deeper)
  %pair_fits = and i1 %key_fits, %value_fits
  br i1 %pair_fits, label %pairs, label %no
dict_end:
  call void @put(ptr %walk, i64 0)
  br label %yes
integer:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow_at)
  %noted = call i1 @note_number(ptr %walk, i64 %number, i64 %number)
  %overflow = load i32, ptr %overflow_at
  %is_small = icmp eq i32 %overflow, 0
  %integer_fits = and i1 %noted, %is_small
  ret i1 %integer_fits
float:  ; a negative float's bits count down, so its ordinal has all but the sign flipped
  %real = call double @PyFloat_AsDouble(ptr %object)
  %bits = bitcast double %real to i64
  %signs = ashr i64 %bits, 63
  %flips = lshr i64 %signs, 1
  %ordinal = xor i64 %bits, %flips
  %float_fits = call i1 @note_number(ptr %walk, i64 %bits, i64 %ordinal)
  ret i1 %float_fits
other:
  %torch = load %Torch, ptr @torch
  %tensor_type = extractvalue %Torch %torch, 4
  %parameter_type = extractvalue %Torch %torch, 5
  %is_tensor = icmp eq i64 %type, %tensor_type
  %is_parameter = icmp eq i64 %type, %parameter_type
  %is_torch = or i1 %is_tensor, %is_parameter
  br i1 %is_torch, label %tensor, label %by_identity
tensor:
  %tensor_fits = call i1 @describe_tensor(ptr %walk, ptr %object)
  ret i1 %tensor_fits
by_identity:  ; the table keeps the object alive or drops its key with it, so the address is its own
  %address = ptrtoint ptr %object to i64
  call void @put(ptr %walk, i64 %address)
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; A new reference to what `returns` stands for. A number is a place in `objects`, and a list holds
; a function and what to call it on.
define internal ptr @package(ptr %returns, ptr %objects) {
entry:
  %contents_at = alloca ptr
  %type_at = getelementptr %Array, ptr %returns, i32 0, i32 1
  %type = load i64, ptr %type_at
  switch i64 %type, label %itself [
    i64 $INT, label %object
    i64 $TUPLE, label %tuple
    i64 $LIST, label %container
  ]
container:
  %wanted = call ptr @PyList_GetItem(ptr %returns, i64 1)
  %contents = call ptr @package(ptr %wanted, ptr %objects)
  %no_contents = icmp eq ptr %contents, null
  br i1 %no_contents, label %nothing, label %build
build:
  %builder = call ptr @PyList_GetItem(ptr %returns, i64 0)
  store ptr %contents, ptr %contents_at
  %built = call ptr @PyObject_Vectorcall(ptr %builder, ptr %contents_at, i64 1, ptr null)
  call void @Py_DecRef(ptr %contents)
  ret ptr %built
itself:
  call void @Py_IncRef(ptr %returns)
  ret ptr %returns
object:
  %place = call i64 @PyLong_AsLongLong(ptr %returns)
  %object_at = getelementptr ptr, ptr %objects, i64 %place
  %found = load ptr, ptr %object_at
  call void @Py_IncRef(ptr %found)
  ret ptr %found
tuple:
  %length = call i64 @PyTuple_Size(ptr %returns)
  %made = call ptr @PyTuple_New(i64 %length)
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %done, label %members
members:
  %index = phi i64 [0, %tuple], [%next_index, %member]
  %more = icmp slt i64 %index, %length
  br i1 %more, label %member, label %done
member:
  %inner = call ptr @PyTuple_GetItem(ptr %returns, i64 %index)
  %item = call ptr @package(ptr %inner, ptr %objects)
  call i32 @PyTuple_SetItem(ptr %made, i64 %index, ptr %item)
  %next_index = add i64 %index, 1
  %lost = icmp eq ptr %item, null
  br i1 %lost, label %abandon, label %members
abandon:
  call void @Py_DecRef(ptr %made)
  br label %nothing
nothing:
  ret ptr null
done:
  ret ptr %made
}

; What `read` makes of a Python function's answer for one object or none; -1 if either raises.
define internal i64 @ask(ptr %function, ptr %object_at, i64 %count, ptr %read) {
entry:
  %answer = call ptr @PyObject_Vectorcall(ptr %function, ptr %object_at, i64 %count, ptr null)
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %raised, label %answered
answered:
  %number = call i64 %read(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  %unread = icmp eq i64 %number, -1
  br i1 %unread, label %raised, label %done
raised:
  call void @PyErr_Clear()
  ret i64 -1
done:
  ret i64 %number
}

define internal i64 @truth(ptr %object) {
  %narrow = call i32 @PyObject_IsTrue(ptr %object)
  %wide = sext i32 %narrow to i64
  ret i64 %wide
}

; Holds a torch tensor's storage, which `set_` could free. False unless the tensor lies in it.
define internal i1 @hold_storage(ptr %seen_at) {
entry:
  %seen = load %Seen, ptr %seen_at
  %needs_storage = extractvalue %Seen %seen, 4
  br i1 %needs_storage, label %hold, label %unneeded
unneeded:
  ret i1 true
hold:
  %torch = load %Torch, ptr @torch
  %storage_of = extractvalue %Torch %torch, 1
  %storage = call ptr @PyObject_Vectorcall(ptr %storage_of, ptr %seen_at, i64 1, ptr null)
  %storage_at = getelementptr %Seen, ptr %seen_at, i32 0, i32 5
  store ptr %storage, ptr %storage_at
  %failed = icmp eq ptr %storage, null
  br i1 %failed, label %raised, label %measure
raised:
  call void @PyErr_Clear()
  ret i1 false
measure:
  %address_of = extractvalue %Torch %torch, 2
  %size_of = extractvalue %Torch %torch, 3
  %start = call i64 @ask(ptr %address_of, ptr %storage_at, i64 1, ptr @PyLong_AsSsize_t)
  %size = call i64 @ask(ptr %size_of, ptr %storage_at, i64 1, ptr @PyLong_AsSsize_t)
  %end = add i64 %start, %size
  %low = extractvalue %Seen %seen, 2
  %high = extractvalue %Seen %seen, 3
  %has_memory = icmp sgt i64 %start, 0
  %starts_within = icmp uge i64 %low, %start
  %ends_within = icmp ule i64 %high, %end
  %lies_within = and i1 %starts_within, %ends_within
  %fits = and i1 %has_memory, %lies_within
  ret i1 %fits
}

; Whether the Shortcut's guards are all false, and the call's tensors have their memory. The guards come
; first, since they may let another thread run.
define internal i1 @passes_guards(ptr %shortcut, ptr %walk, ptr %objects, i64 %given_count) {
entry:
  %guards = call ptr @PyTuple_GetItem(ptr %shortcut, i64 4)
  %guard_count = call i64 @PyTuple_Size(ptr %guards)
  br label %each_guard
each_guard:
  %guard_index = phi i64 [0, %entry], [%next_guard, %guard]
  %more_guards = icmp slt i64 %guard_index, %guard_count
  br i1 %more_guards, label %guard, label %storages
guard:
  %pair = call ptr @PyTuple_GetItem(ptr %guards, i64 %guard_index)
  %function = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %place_object = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  %place = call i64 @PyLong_AsLongLong(ptr %place_object)
  %object_at = getelementptr ptr, ptr %objects, i64 %place
  %has_object = icmp sge i64 %place, 0
  %count = zext i1 %has_object to i64
  %answer = call i64 @ask(ptr %function, ptr %object_at, i64 %count, ptr @truth)
  %passes = icmp eq i64 %answer, 0
  %next_guard = add i64 %guard_index, 1
  br i1 %passes, label %each_guard, label %no
storages:
  %index = phi i64 [0, %each_guard], [%next_index, %storage]
  %more_storages = icmp ult i64 %index, %given_count
  br i1 %more_storages, label %storage, label %yes
storage:
  %seen_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %index
  %is_held = call i1 @hold_storage(ptr %seen_at)
  %next_index = add i64 %index, 1
  br i1 %is_held, label %storages, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Holds the arguments, which another thread could take out of a list, and follows a Shortcut.
; Gives its results, null after an exception, or `key` if a guard or the plan refuses.
define internal ptr @follow(ptr %shortcut, ptr %walk, ptr %key) {
entry:
  %objects = alloca [$MAX_OBJECTS x ptr]
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 3
  %given_count = load i64, ptr %count_at
  br label %holding
holding:
  %index = phi i64 [0, %entry], [%next_index, %hold]
  %more = icmp ult i64 %index, %given_count
  br i1 %more, label %hold, label %guard
hold:
  %seen_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %index
  %argument = load ptr, ptr %seen_at
  call void @Py_IncRef(ptr %argument)
  %argument_at = getelementptr ptr, ptr %objects, i64 %index
  store ptr %argument, ptr %argument_at
  %next_index = add i64 %index, 1
  br label %holding
guard:
  %passes = call i1 @passes_guards(ptr %shortcut, ptr %walk, ptr %objects, i64 %given_count)
  %words = call ptr @PyTuple_GetItem(ptr %shortcut, i64 0)
  %has_plan = icmp ne ptr %words, inttoptr (i64 $NONE to ptr)
  %runs = and i1 %passes, %has_plan
  br i1 %runs, label %run, label %answer
answer:
  %wanted = call ptr @PyTuple_GetItem(ptr %shortcut, i64 2)
  %returns = select i1 %passes, ptr %wanted, ptr %key
  %known = call ptr @package(ptr %returns, ptr %objects)
  br label %release
run:
  %ran = call ptr @run_plan(ptr %shortcut, ptr %walk, ptr %key, ptr %objects, i64 %given_count)
  br label %release
release:
  %result = phi ptr [%known, %answer], [%ran, %run], [%result, %drop]
  %left = phi i64 [%given_count, %answer], [%given_count, %run], [%fewer, %drop]
  %any_left = icmp ne i64 %left, 0
  br i1 %any_left, label %drop, label %done
drop:
  %fewer = sub i64 %left, 1
  %dropped_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %fewer
  %dropped = load %Seen, ptr %dropped_at
  %dropped_object = extractvalue %Seen %dropped, 0
  %dropped_storage = extractvalue %Seen %dropped, 5
  call void @Py_DecRef(ptr %dropped_storage)  ; which may be null
  call void @Py_DecRef(ptr %dropped_object)
  br label %release
done:
  ret ptr %result
}

define internal ptr @run_plan(ptr %shortcut, ptr %walk, ptr %key, ptr %objects, i64 %given_count) {
entry:
  %data = alloca [$MAX_POINTERS x i64]
  %words_object = call ptr @PyTuple_GetItem(ptr %shortcut, i64 0)
  %words = call ptr @PyBytes_AsString(ptr %words_object)
  %header = load { ptr, ptr, i64, i64 }, ptr %words
  %makers = call ptr @PyTuple_GetItem(ptr %shortcut, i64 1)
  %maker_count = call i64 @PyTuple_Size(ptr %makers)
  %object_count = add i64 %given_count, %maker_count
  br label %allocating
allocating:
  %held = phi i64 [%given_count, %entry], [%next_held, %allocate]
  %more_to_make = icmp ult i64 %held, %object_count
  br i1 %more_to_make, label %allocate, label %pointers
allocate:
  %maker_index = sub i64 %held, %given_count
  %maker = call ptr @PyTuple_GetItem(ptr %makers, i64 %maker_index)
  %make = call ptr @PyTuple_GetItem(ptr %maker, i64 0)
  %make_arguments = call ptr @PyTuple_GetItem(ptr %maker, i64 1)
  %made = call ptr @PyObject_CallObject(ptr %make, ptr %make_arguments)
  %made_at = getelementptr ptr, ptr %objects, i64 %held
  store ptr %made, ptr %made_at
  %next_held = add i64 %held, 1
  %no_memory = icmp eq ptr %made, null
  br i1 %no_memory, label %release, label %allocating
pointers:
  %pointer_index = phi i64 [0, %allocating], [%next_pointer, %located]
  %pointer_count = extractvalue { ptr, ptr, i64, i64 } %header, 3
  %more_pointers = icmp ult i64 %pointer_index, %pointer_count
  br i1 %more_pointers, label %pointer, label %ready
pointer:
  %pair_index = add i64 %pointer_index, 2
  %pair_at = getelementptr %Pair, ptr %words, i64 %pair_index
  %pair = load %Pair, ptr %pair_at
  %owner = extractvalue %Pair %pair, 0
  %numbers_at = getelementptr %Walk, ptr %walk, i32 0, i32 4
  %numbers = ptrtoint ptr %numbers_at to i64
  %is_number = icmp eq i64 %owner, $NUMBERS
  %unowned_base = select i1 %is_number, i64 %numbers, i64 0
  %is_unowned = icmp slt i64 %owner, 0
  br i1 %is_unowned, label %located, label %owned
owned:
  %is_given = icmp ult i64 %owner, %given_count
  br i1 %is_given, label %given, label %result_of_plan
given:
  %given_data_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %owner, i32 1
  %given_data = load i64, ptr %given_data_at
  br label %located
result_of_plan:
  %owner_at = getelementptr ptr, ptr %objects, i64 %owner
  %owner_object = load ptr, ptr %owner_at
  %owner_data_at = getelementptr %Array, ptr %owner_object, i32 0, i32 2
  %owner_data = load i64, ptr %owner_data_at
  br label %located
located:
  %base = phi i64 [%unowned_base, %pointer], [%given_data, %given], [%owner_data, %result_of_plan]
  %offset = extractvalue %Pair %pair, 1
  %address = add i64 %base, %offset
  %address_at = getelementptr i64, ptr %data, i64 %pointer_index
  store i64 %address, ptr %address_at
  %next_pointer = add i64 %pointer_index, 1
  br label %pointers
ready:
  %run = extractvalue { ptr, ptr, i64, i64 } %header, 0
  %context = extractvalue { ptr, ptr, i64, i64 } %header, 1
  %weight = extractvalue { ptr, ptr, i64, i64 } %header, 2
  %heavy = icmp ne i64 %weight, 0
  br i1 %heavy, label %without_gil, label %with_gil
without_gil:
  %thread = call ptr @PyEval_SaveThread()
  %long_status = call i64 %run(ptr %context, ptr %data)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %ran
with_gil:
  %short_status = call i64 %run(ptr %context, ptr %data)
  br label %ran
ran:
  %status = phi i64 [%long_status, %without_gil], [%short_status, %with_gil]
  %succeeded = icmp eq i64 %status, 0
  %wanted = call ptr @PyTuple_GetItem(ptr %shortcut, i64 2)
  %returns = select i1 %succeeded, ptr %wanted, ptr %key
  %packaged = call ptr @package(ptr %returns, ptr %objects)
  br label %release
release:
  %result = phi ptr [null, %allocate], [%packaged, %ran], [%result, %drop]
  %left = phi i64 [%held, %allocate], [%held, %ran], [%fewer, %drop]
  %any_left = icmp ne i64 %left, %given_count
  br i1 %any_left, label %drop, label %done
drop:
  %fewer = sub i64 %left, 1
  %dropped_at = getelementptr ptr, ptr %objects, i64 %fewer
  %dropped = load ptr, ptr %dropped_at
  call void @Py_DecRef(ptr %dropped)
  br label %release
done:
  ret ptr %result
}

; Of (bounds, Shortcut) pairs, the first Shortcut whose bounds hold all the numbers, or null.
define internal ptr @choose(ptr %versions, ptr %walk) {
entry:
  %version_count = call i64 @PyTuple_Size(ptr %versions)
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 5
  %count = load i64, ptr %count_at
  br label %each_version
each_version:
  %version_index = phi i64 [0, %entry], [%next_version, %number]
  %more_versions = icmp slt i64 %version_index, %version_count
  br i1 %more_versions, label %version, label %none
version:
  %pair = call ptr @PyTuple_GetItem(ptr %versions, i64 %version_index)
  %bounds_object = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
  %bounds = call ptr @PyBytes_AsString(ptr %bounds_object)
  %next_version = add i64 %version_index, 1
  br label %each_number
each_number:
  %index = phi i64 [0, %version], [%next_index, %number]
  %more_numbers = icmp ult i64 %index, %count
  br i1 %more_numbers, label %number, label %found
number:
  %ordinal_at = getelementptr %Walk, ptr %walk, i32 0, i32 4, i64 %index, i32 1
  %ordinal = load i64, ptr %ordinal_at
  %range_at = getelementptr %Pair, ptr %bounds, i64 %index
  %range = load %Pair, ptr %range_at
  %least = extractvalue %Pair %range, 0
  %greatest = extractvalue %Pair %range, 1
  %not_below = icmp sge i64 %ordinal, %least
  %not_above = icmp sle i64 %ordinal, %greatest
  %holds = and i1 %not_below, %not_above
  %next_index = add i64 %index, 1
  br i1 %holds, label %each_number, label %each_version
found:
  %shortcut = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
  ret ptr %shortcut
none:
  ret ptr null
}

define internal ptr @enter(ptr %table, ptr %arguments, i64 %count) {
entry:
  %walk = alloca %Walk
  %length_at = getelementptr %Walk, ptr %walk, i32 0, i32 1
  %seen_count_at = getelementptr %Walk, ptr %walk, i32 0, i32 3
  %number_count_at = getelementptr %Walk, ptr %walk, i32 0, i32 5
  store i64 0, ptr %length_at
  store i64 0, ptr %seen_count_at
  store i64 0, ptr %number_count_at
  br label %describing
describing:
  %index = phi i64 [0, %entry], [%next_index, %one]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %one, label %described
one:
  %argument_at = getelementptr ptr, ptr %arguments, i64 %index
  %argument = load ptr, ptr %argument_at
  %fits = call i1 @describe(ptr %walk, ptr %argument, i64 0)
  %next_index = add i64 %index, 1
  br i1 %fits, label %describing, label %no_key
described:
  %length = load i64, ptr %length_at
  %too_long = icmp ugt i64 %length, $MAX_WORDS
  br i1 %too_long, label %no_key, label %keyed
no_key:
  %nothing = call ptr @PyBytes_FromStringAndSize(ptr %walk, i64 0)
  ret ptr %nothing
keyed:
  %bytes = shl i64 %length, 3
  %key = call ptr @PyBytes_FromStringAndSize(ptr %walk, i64 %bytes)
  %no_memory = icmp eq ptr %key, null
  br i1 %no_memory, label %missed, label %look_up
look_up:
  %versions = call ptr @PyDict_GetItemWithError(ptr %table, ptr %key)
  %unknown = icmp eq ptr %versions, null
  br i1 %unknown, label %missed, label %choosing
choosing:
  %shortcut = call ptr @choose(ptr %versions, ptr %walk)
  %out_of_bounds = icmp eq ptr %shortcut, null
  br i1 %out_of_bounds, label %missed, label %known
missed:
  ret ptr %key
known:
  call void @Py_IncRef(ptr %shortcut)  ; another thread may evict it while it runs
  %result = call ptr @follow(ptr %shortcut, ptr %walk, ptr %key)
  call void @Py_DecRef(ptr %shortcut)
  call void @Py_DecRef(ptr %key)
  ret ptr %result
}

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
