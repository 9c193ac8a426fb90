; A pool of threads. Each has a share of a grid's tasks, and then helps with the others' shares,
; so the caller never waits for a thread that has not begun. runtime.py fills in the $$ names.
; Threads, locks and the clock are Python's, which work alike on every system and need no GIL.

; One for each thread, 0 being the caller: the next task of its share, padding, asleep, a lock.
; The lock is always held. A worker sleeps by asking for it, and whoever clears "asleep" for the
; worker releases it, exactly once.
%Worker = type { i64, [7 x i64], i64, ptr, [6 x i64] }
; launch, data, workspace, tasks, threads, status
%Job = type { ptr, ptr, i64, i64, i64, i64 }

@workers = internal global [$most_threads x %Worker] zeroinitializer, align 64
@started = global i64 0, align 64
@job = internal global %Job zeroinitializer, align 64
; The low 16 bits count the workers inside. Then come the bit "open" and the job's serial number.
@gate = global i64 0, align 64

declare void @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyTime_PerfCounterRaw(ptr)
declare i64 @_PyTime_GetPerfCounter()
declare i32 @$yield()
; Not PyMem_RawMalloc: under tracemalloc it waits for the GIL, which the caller may hold.
declare ptr @malloc(i64)
declare void @free(ptr)

define i64 @share(ptr %launch, ptr %data, i64 %workspace, i64 %scratch, i64 %tasks, i64 %threads) nounwind {
entry:
  store ptr %launch, ptr @job
  store ptr %data, ptr getelementptr (%Job, ptr @job, i32 0, i32 1)
  store i64 %workspace, ptr getelementptr (%Job, ptr @job, i32 0, i32 2)
  store i64 %tasks, ptr getelementptr (%Job, ptr @job, i32 0, i32 3)
  store i64 %threads, ptr getelementptr (%Job, ptr @job, i32 0, i32 4)
  store i64 0, ptr getelementptr (%Job, ptr @job, i32 0, i32 5)
  br label %deal
deal:
  %owner = phi i64 [0, %entry], [%owner.next, %deal]
  %scaled = mul i64 %owner, %tasks
  %first = udiv i64 %scaled, %threads
  %next.at = getelementptr %Worker, ptr @workers, i64 %owner
  store i64 %first, ptr %next.at
  %owner.next = add i64 %owner, 1
  %dealt = icmp eq i64 %owner.next, %threads
  br i1 %dealt, label %open, label %deal
open:
  atomicrmw add ptr @gate, i64 u0x30000 seq_cst
  br label %rouse
rouse:
  %worker = phi i64 [1, %open], [%worker.next, %rouse]
  call void @rouse(i64 %worker)
  %worker.next = add i64 %worker, 1
  %roused = icmp eq i64 %worker.next, %threads
  br i1 %roused, label %work, label %rouse
work:
  call void @work(i64 0, i64 %scratch)
  atomicrmw sub ptr @gate, i64 u0x10000 seq_cst
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spins.next, %pause]
  %gate = load atomic i64, ptr @gate acquire, align 8
  %inside = and i64 %gate, u0xFFFF
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %exit, label %pause
pause:
  %spins.next = add i64 %spins, 1
  call void @pause(i64 %spins.next, i64 1023)
  br label %wait
exit:
  %status = load i64, ptr getelementptr (%Job, ptr @job, i32 0, i32 5)
  ret i64 %status
}

; Now and then let another thread have the processor.
define internal void @pause(i64 %spins, i64 %period) nounwind {
entry:
  $relax
  %phase = and i64 %spins, %period
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %yield, label %exit
yield:
  call i32 @$yield()
  br label %exit
exit:
  ret void
}

; Start the worker, or wake it. If it cannot be started, the others do its share.
define internal void @rouse(i64 %worker) nounwind {
entry:
  %asleep.at = getelementptr %Worker, ptr @workers, i64 %worker, i32 2
  %lock.at = getelementptr %Worker, ptr @workers, i64 %worker, i32 3
  %started = load i64, ptr @started
  %new = icmp ugt i64 %worker, %started
  br i1 %new, label %prepare, label %look
prepare:
  store i64 %worker, ptr @started
  store i64 0, ptr %asleep.at
  %new.lock = call ptr @PyThread_allocate_lock()
  %ready = icmp ne ptr %new.lock, null
  br i1 %ready, label %start, label %exit
start:
  store ptr %new.lock, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %new.lock, i32 0)
  %argument = inttoptr i64 %worker to ptr
  call void @PyThread_start_new_thread(ptr @serve, ptr %argument)
  br label %exit
look:
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %exit, label %wake
wake:
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %exit
exit:
  ret void
}

; Every other job runs backwards if it may, and so begins with what the last one left in the cache.
define internal void @work(i64 %thread, i64 %scratch) nounwind {
entry:
  %launch = load ptr, ptr @job
  %data = load ptr, ptr getelementptr (%Job, ptr @job, i32 0, i32 1)
  %workspace = load i64, ptr getelementptr (%Job, ptr @job, i32 0, i32 2)
  %tasks = load i64, ptr getelementptr (%Job, ptr @job, i32 0, i32 3)
  %threads = load i64, ptr getelementptr (%Job, ptr @job, i32 0, i32 4)
  %gate = load atomic i64, ptr @gate monotonic, align 8
  %serial = lshr i64 %gate, 17
  %forwards.at = getelementptr i64, ptr %launch, i64 4
  %forwards = load i64, ptr %forwards.at
  %odd = and i64 %serial, 1
  %backwards = icmp ugt i64 %odd, %forwards
  br label %share
share:
  %turn = phi i64 [0, %entry], [%turn.next, %spent]
  %earlier = phi i64 [-1, %entry], [%previous, %spent]
  %ahead = add i64 %thread, %turn
  %owner = urem i64 %ahead, %threads
  %neighbour = add i64 %owner, 1
  %scaled = mul i64 %neighbour, %tasks
  %end = udiv i64 %scaled, %threads
  %scaled.first = sub i64 %scaled, %tasks
  %first = udiv i64 %scaled.first, %threads
  %last = sub i64 %end, 1
  %mirror = add i64 %first, %last
  %next.at = getelementptr %Worker, ptr @workers, i64 %owner
  br label %claim
claim:
  %previous = phi i64 [%earlier, %share], [%task, %do]
  %ticket = atomicrmw add ptr %next.at, i64 1 monotonic
  %claimed = icmp ult i64 %ticket, %end
  br i1 %claimed, label %do, label %spent
do:
  %mirrored = sub i64 %mirror, %ticket
  %task = select i1 %backwards, i64 %mirrored, i64 %ticket
  %status = call i64 inttoptr (i64 $task to ptr)(ptr %launch, ptr %data, i64 %workspace, i64 %scratch, i64 %task, i64 %previous)
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %claim, label %fault
fault:
  store atomic i64 %status, ptr getelementptr (%Job, ptr @job, i32 0, i32 5) monotonic, align 8
  ret void
spent:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, %threads
  br i1 %more, label %share, label %exit
exit:
  ret void
}

define internal i64 @nanoseconds() nounwind {
  %time = alloca i64
  $read_clock
  ret i64 %now
}

; A worker's life: watch the gate for a while after each job, then sleep.
define internal void @serve(ptr %argument) nounwind {
entry:
  %seen = alloca i64
  %scratch = alloca ptr
  %capacity = alloca i64
  store i64 0, ptr %seen
  store ptr null, ptr %scratch
  store i64 0, ptr %capacity
  %worker = ptrtoint ptr %argument to i64
  %asleep.at = getelementptr %Worker, ptr @workers, i64 %worker, i32 2
  %lock.at = getelementptr %Worker, ptr @workers, i64 %worker, i32 3
  br label %idle
idle:
  %since = call i64 @nanoseconds()
  br label %watch
watch:
  %spins = phi i64 [0, %idle], [%spins.next, %pause], [%spins, %enter], [%spins, %excused], [%spins.next, %recant]
  %gate = load atomic i64, ptr @gate seq_cst, align 8
  %serial = lshr i64 %gate, 16
  %open = trunc i64 %serial to i1
  %last = load i64, ptr %seen
  %fresh = icmp ne i64 %serial, %last
  %inviting = and i1 %open, %fresh
  br i1 %inviting, label %enter, label %pause
enter:
  %fuller = add i64 %gate, 1
  %attempt = cmpxchg ptr @gate, i64 %gate, i64 %fuller acquire monotonic
  %entered = extractvalue { i64, i1 } %attempt, 1
  br i1 %entered, label %inside, label %watch
inside:
  store i64 %serial, ptr %seen
  %threads = load i64, ptr getelementptr (%Job, ptr @job, i32 0, i32 4)
  %wanted = icmp ult i64 %worker, %threads
  br i1 %wanted, label %measure, label %excused
measure:
  %launch = load ptr, ptr @job
  %needed.at = getelementptr i64, ptr %launch, i64 3
  %needed = load i64, ptr %needed.at
  %held = load i64, ptr %capacity
  %enough = icmp ule i64 %needed, %held
  br i1 %enough, label %work, label %grow
grow:
  %alignable = add i64 %needed, 63
  %larger = call ptr @malloc(i64 %alignable)
  %failed = icmp eq ptr %larger, null
  br i1 %failed, label %excused, label %grown
grown:
  %smaller = load ptr, ptr %scratch
  call void @free(ptr %smaller)
  store ptr %larger, ptr %scratch
  store i64 %needed, ptr %capacity
  br label %work
work:
  %own = load i64, ptr %scratch
  %padded = add i64 %own, 63
  %aligned = and i64 %padded, -64
  call void @work(i64 %worker, i64 %aligned)
  atomicrmw sub ptr @gate, i64 1 release
  br label %idle
excused:
  atomicrmw sub ptr @gate, i64 1 release
  br label %watch
pause:
  %spins.next = add i64 %spins, 1
  call void @pause(i64 %spins.next, i64 63)
  %now = call i64 @nanoseconds()
  %waited = sub i64 %now, %since
  %bored = icmp ugt i64 %waited, $spin_nanoseconds
  br i1 %bored, label %doze, label %watch
doze:
  ; Say so first and look once more, or a job that opens just now would go by unseen.
  atomicrmw xchg ptr %asleep.at, i64 1 seq_cst
  %again = load atomic i64, ptr @gate seq_cst, align 8
  %again.serial = lshr i64 %again, 16
  %quiet = icmp eq i64 %again.serial, %serial
  br i1 %quiet, label %sleep, label %recant
recant:
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %released = icmp eq i64 %asleep, 0
  br i1 %released, label %sleep, label %watch
sleep:
  %lock = load ptr, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %idle
}
