; A NumPy memory handler that keeps a few freed blocks. NumPy calls it with the GIL held.
; A block is aligned within what the C library gave, and the word before it says how far in it lies.

declare i32 @madvise(ptr, i64, i32)
declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

; A ring of 16 kept blocks. An empty place has size 0; `newest` is the place filled last.
@blocks = internal global [16 x ptr] zeroinitializer
@sizes = internal global [16 x i64] zeroinitializer
@newest = internal global i64 0
@kept_bytes = global i64 0

; PyDataMem_Handler: a name, version 1, a context, and malloc, calloc, realloc and free.
@handler = global { [8 x i8], [119 x i8], i8, ptr, ptr, ptr, ptr, ptr } {
  [8 x i8] c"opgraph\00", [119 x i8] zeroinitializer, i8 1, ptr null,
  ptr @take, ptr @take_zeroed, ptr @resize, ptr @keep }
@capsule_name = global [12 x i8] c"mem_handler\00"

define internal ptr @block_within(ptr %memory, i64 %alignment) {
entry:
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %none, label %align
none:
  ret ptr null
align:
  %address = ptrtoint ptr %memory to i64
  %excess = urem i64 %address, %alignment
  %margin = sub i64 %alignment, %excess
  %block = getelementptr i8, ptr %memory, i64 %margin
  %margin_at = getelementptr i64, ptr %block, i64 -1
  store i64 %margin, ptr %margin_at
  ret ptr %block
}

define internal i64 @margin_of(ptr %block) {
entry:
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %none, label %read
none:
  ret i64 0
read:
  %margin_at = getelementptr i64, ptr %block, i64 -1
  %margin = load i64, ptr %margin_at
  ret i64 %margin
}

define internal ptr @memory_of(ptr %block) {
  %margin = call i64 @margin_of(ptr %block)
  %back = sub i64 0, %margin
  %memory = getelementptr i8, ptr %block, i64 %back
  ret ptr %memory
}

define internal void @release(ptr %block) {
  %memory = call ptr @memory_of(ptr %block)
  call void @free(ptr %memory)
  ret void
}

define internal ptr @empty_place(i64 %place) {
  %block_at = getelementptr ptr, ptr @blocks, i64 %place
  %size_at = getelementptr i64, ptr @sizes, i64 %place
  %block = load ptr, ptr %block_at
  %size = load i64, ptr %size_at
  %kept = load i64, ptr @kept_bytes
  %rest = sub i64 %kept, %size
  store i64 %rest, ptr @kept_bytes
  store ptr null, ptr %block_at
  store i64 0, ptr %size_at
  ret ptr %block
}

define internal ptr @take(ptr %context, i64 %size) {
entry:
  %newest = load i64, ptr @newest
  br label %search
search:  ; newest first, as that block is the likeliest to be in cache
  %age = phi i64 [0, %entry], [%older, %next]
  %back = sub i64 %newest, %age
  %place = and i64 %back, 15
  %size_at = getelementptr i64, ptr @sizes, i64 %place
  %held = load i64, ptr %size_at
  %fits = icmp eq i64 %held, %size
  br i1 %fits, label %reuse, label %next
reuse:
  %block = call ptr @empty_place(i64 %place)
  ret ptr %block
next:
  %older = add i64 %age, 1
  %more = icmp ult i64 %older, 16
  br i1 %more, label %search, label %fresh
fresh:
  %huge = icmp uge i64 %size, 4194304
  %alignment = select i1 %huge, i64 $HUGE_ALIGNMENT, i64 64
  %padded = add i64 %size, %alignment
  %memory = call ptr @malloc(i64 %padded)
  %made = call ptr @block_within(ptr %memory, i64 %alignment)
  %succeeded = icmp ne ptr %made, null
  %advise = and i1 %huge, %succeeded
  br i1 %advise, label %huge_pages, label %done
huge_pages:
  $ASK_FOR_HUGE_PAGES
  br label %done
done:
  ret ptr %made
}

define internal void @keep(ptr %context, ptr %block, i64 %size) {
entry:
  %too_large = icmp ugt i64 %size, $KEPT_BYTES
  br i1 %too_large, label %release, label %evict
release:
  call void @release(ptr %block)
  ret void
evict:
  %newest = load i64, ptr @newest
  %following = add i64 %newest, 1
  %place = and i64 %following, 15
  store i64 %place, ptr @newest
  %oldest = call ptr @empty_place(i64 %place)
  call void @release(ptr %oldest)
  %kept = load i64, ptr @kept_bytes
  %total = add i64 %kept, %size
  %crowded = icmp ugt i64 %total, $KEPT_BYTES
  br i1 %crowded, label %evict, label %put
put:
  %block_at = getelementptr ptr, ptr @blocks, i64 %place
  %size_at = getelementptr i64, ptr @sizes, i64 %place
  store ptr %block, ptr %block_at
  store i64 %size, ptr %size_at
  store i64 %total, ptr @kept_bytes
  ret void
}

define internal ptr @take_zeroed(ptr %context, i64 %count, i64 %size) {
  %bytes = mul i64 %count, %size
  %padded = add i64 %bytes, 64
  %memory = call ptr @calloc(i64 %padded, i64 1)
  %block = call ptr @block_within(ptr %memory, i64 64)
  ret ptr %block
}

; NumPy resizes only an array that has a block. It keeps its margin, but perhaps not its alignment.
define internal ptr @resize(ptr %context, ptr %block, i64 %size) {
  %margin = call i64 @margin_of(ptr %block)
  %memory = call ptr @memory_of(ptr %block)
  %padded = add i64 %size, %margin
  %larger = call ptr @realloc(ptr %memory, i64 %padded)
  %moved = getelementptr i8, ptr %larger, i64 %margin
  %failed = icmp eq ptr %larger, null
  %result = select i1 %failed, ptr null, ptr %moved
  ret ptr %result
}
