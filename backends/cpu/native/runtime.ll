; Runs the grids of a plan. runtime.py describes their words, and fills in the $$ names.

@busy = global i64 0, align 64
; The pool's @share, from the time when a plan first has work for several threads.
@share = global ptr null

declare ptr @memcpy(ptr, ptr, i64)

define i64 @run(ptr %plan, ptr %data) nounwind {
entry:
  %launches = load i64, ptr %plan
  %position.at = getelementptr i64, ptr %plan, i64 1
  %position = load i64, ptr %position.at
  %given.at = getelementptr i64, ptr %data, i64 %position
  %given = load i64, ptr %given.at
  %padded = add i64 %given, 63
  %workspace = and i64 %padded, -64
  %first = getelementptr i64, ptr %plan, i64 2
  br label %next
next:
  %launch = phi ptr [%first, %entry], [%following, %one]
  %left = phi i64 [%launches, %entry], [%fewer, %one]
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %exit, label %one
one:
  %status = call i64 @launch(ptr %launch, ptr %data, i64 %workspace)
  %length = load i64, ptr %launch
  %following = getelementptr i64, ptr %launch, i64 %length
  %fewer = sub i64 %left, 1
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %next, label %exit
exit:
  %result = phi i64 [0, %next], [%status, %one]
  ret i64 %result
}

; A caller that finds the pool busy works alone. Its scratch is on the stack if that will do, and
; else the start of its workspace.
define internal i64 @launch(ptr %launch, ptr %data, i64 %workspace) nounwind {
entry:
  %stack = alloca [$stack_scratch x i8], align 64
  %stack.address = ptrtoint ptr %stack to i64
  %needed.at = getelementptr i64, ptr %launch, i64 3
  %needed = load i64, ptr %needed.at
  %fits = icmp ule i64 %needed, $stack_scratch
  %scratch = select i1 %fits, i64 %stack.address, i64 %workspace
  %tasks.at = getelementptr i64, ptr %launch, i64 1
  %tasks = load i64, ptr %tasks.at
  %useful.at = getelementptr i64, ptr %launch, i64 2
  %useful = load i64, ptr %useful.at
  %allowed = load atomic i64, ptr inttoptr (i64 $threads to ptr) monotonic, align 8
  %threads = call i64 @llvm.umin(i64 %useful, i64 %allowed)
  %several = icmp ugt i64 %threads, 1
  br i1 %several, label %claim, label %alone
claim:
  %busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %busy, 0
  br i1 %free, label %together, label %alone
together:
  %share = load ptr, ptr @share
  %shared = call i64 %share(ptr %launch, ptr %data, i64 %workspace, i64 %scratch, i64 %tasks, i64 %threads)
  store atomic i64 0, ptr @busy release, align 8
  ret i64 %shared
alone:
  %task = phi i64 [0, %entry], [0, %claim], [%following, %alone]
  %previous = sub i64 %task, 1
  %status = call i64 @task(ptr %launch, ptr %data, i64 %workspace, i64 %scratch, i64 %task, i64 %previous)
  %following = add i64 %task, 1
  %more = icmp ult i64 %following, %tasks
  %fine = icmp eq i64 %status, 0
  %again = and i1 %more, %fine
  br i1 %again, label %alone, label %exit
exit:
  ret i64 %status
}

; Fill in the frame of one task, and make its calls. A thread's first task has -1 as `previous`.
define i64 @task(ptr %launch, ptr %data, i64 %workspace, i64 %scratch, i64 %task, i64 %previous) nounwind {
entry:
  %words.at = getelementptr i64, ptr %launch, i64 5
  %words = load i64, ptr %words.at
  %template = getelementptr i64, ptr %launch, i64 6
  %frame = alloca i64, i64 %words
  %bytes = shl i64 %words, 3
  call ptr @memcpy(ptr %frame, ptr %template, i64 %bytes)
  %bases = getelementptr i64, ptr %template, i64 %words
  br label %base
base:
  %base.at = phi ptr [%bases, %entry], [%base.next, %base]
  %base.word = load i64, ptr %base.at
  %which.at = getelementptr i64, ptr %base.at, i64 1
  %which = load i64, ptr %which.at
  %argument = call i64 @llvm.smax(i64 %which, i64 0)
  %pointer.at = getelementptr i64, ptr %data, i64 %argument
  %pointer = load i64, ptr %pointer.at
  %is.workspace = icmp eq i64 %which, -1
  %is.argument = icmp sge i64 %which, 0
  %own = select i1 %is.workspace, i64 %workspace, i64 %scratch
  %start = select i1 %is.argument, i64 %pointer, i64 %own
  %address.at = getelementptr i64, ptr %frame, i64 %base.word
  %offset = load i64, ptr %address.at
  %address = add i64 %offset, %start
  store i64 %address, ptr %address.at
  %base.next = getelementptr i64, ptr %base.at, i64 2
  %base.peek = load i64, ptr %base.next
  %bases.end = icmp slt i64 %base.peek, 0
  br i1 %bases.end, label %axis, label %base
axis:
  %marker = phi ptr [%base.next, %base], [%move.next, %move]
  %rest = phi i64 [%task, %base], [%quotient, %move]
  %count.at = getelementptr i64, ptr %marker, i64 1
  %count = load i64, ptr %count.at
  %after = getelementptr i64, ptr %marker, i64 2
  %axes.end = icmp eq i64 %count, 0
  br i1 %axes.end, label %call, label %locate
locate:
  %quotient = udiv i64 %rest, %count
  %tile = urem i64 %rest, %count
  %tile.next = add i64 %tile, 1
  %is.last = icmp eq i64 %tile.next, %count
  br label %move
move:
  %move.at = phi ptr [%after, %locate], [%move.next, %move]
  %move.word = load i64, ptr %move.at
  %step.at = getelementptr i64, ptr %move.at, i64 1
  %step = load i64, ptr %step.at
  %change.at = getelementptr i64, ptr %move.at, i64 2
  %change = load i64, ptr %change.at
  %distance = mul i64 %tile, %step
  %ragged = select i1 %is.last, i64 %change, i64 0
  %moved.at = getelementptr i64, ptr %frame, i64 %move.word
  %unmoved = load i64, ptr %moved.at
  %partly = add i64 %unmoved, %distance
  %moved = add i64 %partly, %ragged
  store i64 %moved, ptr %moved.at
  %move.next = getelementptr i64, ptr %move.at, i64 3
  %move.peek = load i64, ptr %move.next
  %moves.end = icmp slt i64 %move.peek, 0
  br i1 %moves.end, label %axis, label %move
call:
  %call.at = phi ptr [%after, %axis], [%call.next, %called]
  %period.at = getelementptr i64, ptr %call.at, i64 2
  %period = load i64, ptr %period.at
  %always = icmp eq i64 %period, 0
  br i1 %always, label %make, label %compare
compare:
  %this.run = udiv i64 %task, %period
  %last.run = udiv i64 %previous, %period
  %same = icmp eq i64 %this.run, %last.run
  br i1 %same, label %called, label %make
make:
  %kernel = load ptr, ptr %call.at
  %first.at = getelementptr i64, ptr %call.at, i64 1
  %first = load i64, ptr %first.at
  %own.frame = getelementptr i64, ptr %frame, i64 %first
  %made = call i64 %kernel(ptr %own.frame)
  br label %called
called:
  %status = phi i64 [0, %compare], [%made, %make]
  %call.next = getelementptr i64, ptr %call.at, i64 3
  %call.peek = load i64, ptr %call.next
  %more = icmp ne i64 %call.peek, 0
  %fine = icmp eq i64 %status, 0
  %again = and i1 %more, %fine
  br i1 %again, label %call, label %exit
exit:
  ret i64 %status
}
