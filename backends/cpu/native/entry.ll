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
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyObject_CallObject(ptr, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

; PyArrayObject: count, type, data, ndim, shape, strides, base, dtype, flags.
%Array = type { i64, ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }
; An array that was met: the object, its data, and its first byte and the one past its last.
%Seen = type { ptr, i64, i64, i64 }
; Two words: a number's bits and its ordinal, the least and the greatest ordinal, or an owner and an offset.
%Pair = type { i64, i64 }
; The key, the arrays and the numbers so far, each followed by its count.
%Walk = type { [$MAX_WORDS x i64], i64, [$MAX_ARRAYS x %Seen], i64, [$MAX_NUMBERS x %Pair], i64 }

; PyMethodDef, with METH_FASTCALL.
@name = internal constant [8 x i8] c"opgraph\00"
@method = global { ptr, ptr, i32, ptr } { ptr @name, ptr @enter, i32 128, ptr null }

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
entry:
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 3
  %count = load i64, ptr %count_at
  %full = icmp uge i64 %count, $MAX_ARRAYS
  br i1 %full, label %unfit, label %header
unfit:
  ret i1 false
header:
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
  %element_end = add i64 %data, %itemsize
  br label %axes
axes:
  %axis = phi i64 [0, %header], [%next_axis, %one_axis]
  %low = phi i64 [%data, %header], [%lower, %one_axis]
  %high = phi i64 [%element_end, %header], [%higher, %one_axis]
  %more_axes = icmp ult i64 %axis, %ndim
  br i1 %more_axes, label %one_axis, label %note
one_axis:
  %size_at = getelementptr i64, ptr %shape, i64 %axis
  %size = load i64, ptr %size_at
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  %stride = load i64, ptr %stride_at
  call void @put(ptr %walk, i64 %size)
  call void @put(ptr %walk, i64 %stride)
  %last = sub i64 %size, 1
  %reach = mul i64 %last, %stride
  %down = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %next_axis = add i64 %axis, 1
  br label %axes
note:
  %with_object = insertvalue %Seen poison, ptr %array, 0
  %with_data = insertvalue %Seen %with_object, i64 %data, 1
  %with_low = insertvalue %Seen %with_data, i64 %low, 2
  %seen = insertvalue %Seen %with_low, i64 %high, 3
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
  switch i64 %type, label %by_identity [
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
by_identity:  ; the table keeps the object alive, so no other can have its address
  %address = ptrtoint ptr %object to i64
  call void @put(ptr %walk, i64 %address)
  br label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; A new reference to what `returns` stands for. A number is a place in `objects`.
define internal ptr @package(ptr %returns, ptr %objects) {
entry:
  %type_at = getelementptr %Array, ptr %returns, i32 0, i32 1
  %type = load i64, ptr %type_at
  switch i64 %type, label %itself [ i64 $INT, label %object  i64 $TUPLE, label %tuple ]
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
  ret ptr null
done:
  ret ptr %made
}

; Runs a Shortcut. Gives its results, null after an exception, or `key` if the plan refuses.
define internal ptr @follow(ptr %shortcut, ptr %walk, ptr %key) {
entry:
  %objects = alloca [$MAX_OBJECTS x ptr]
  %data = alloca [$MAX_POINTERS x i64]
  %words_object = call ptr @PyTuple_GetItem(ptr %shortcut, i64 0)
  %words = call ptr @PyBytes_AsString(ptr %words_object)
  %header = load { ptr, ptr, i64, i64 }, ptr %words
  %makers = call ptr @PyTuple_GetItem(ptr %shortcut, i64 1)
  %maker_count = call i64 @PyTuple_Size(ptr %makers)
  %count_at = getelementptr %Walk, ptr %walk, i32 0, i32 3
  %given_count = load i64, ptr %count_at
  %object_count = add i64 %given_count, %maker_count
  br label %given
given:  ; hold the arguments, which another thread could take out of a list
  %given_index = phi i64 [0, %entry], [%next_given, %hold]
  %more_given = icmp ult i64 %given_index, %given_count
  br i1 %more_given, label %hold, label %allocating
hold:
  %seen_at = getelementptr %Walk, ptr %walk, i32 0, i32 2, i64 %given_index
  %argument = load ptr, ptr %seen_at
  call void @Py_IncRef(ptr %argument)
  %argument_at = getelementptr ptr, ptr %objects, i64 %given_index
  store ptr %argument, ptr %argument_at
  %next_given = add i64 %given_index, 1
  br label %given
allocating:
  %held = phi i64 [%given_count, %given], [%next_held, %allocate]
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
  %owner_at = getelementptr ptr, ptr %objects, i64 %owner
  %owner_object = load ptr, ptr %owner_at
  %owner_data_at = getelementptr %Array, ptr %owner_object, i32 0, i32 2
  %owner_data = load i64, ptr %owner_data_at
  br label %located
located:
  %base = phi i64 [%unowned_base, %pointer], [%owner_data, %owned]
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
  %any_left = icmp ne i64 %left, 0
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
  %words = call ptr @PyTuple_GetItem(ptr %shortcut, i64 0)
  %words_type_at = getelementptr %Array, ptr %words, i32 0, i32 1
  %words_type = load i64, ptr %words_type_at
  %is_answer = icmp eq i64 %words_type, $INT
  br i1 %is_answer, label %answer, label %run
answer:
  call void @Py_IncRef(ptr %words)
  br label %done
run:
  %followed = call ptr @follow(ptr %shortcut, ptr %walk, ptr %key)
  br label %done
done:
  %result = phi ptr [%words, %answer], [%followed, %run]
  call void @Py_DecRef(ptr %shortcut)
  call void @Py_DecRef(ptr %key)
  ret ptr %result
}

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
