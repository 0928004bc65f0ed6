package checks

import kotlinx.coroutines.awaitCancellation
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.delay
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.reactor.ReactorContext
import kotlinx.coroutines.reactor.mono
import org.springframework.cache.annotation.Cacheable
import org.springframework.scheduling.annotation.Scheduled
import reactor.core.publisher.Mono
import serialock.job.JobRun
import serialock.job.RunOnce
import serialock.lock.HeldLock
import serialock.lock.Locked
import java.util.concurrent.atomic.AtomicInteger

/** Suspending functions with each annotation. */
open class SuspendingService {
    /** Loses updates unless it runs alone. */
    @Locked("#key", waitFor = "60s")
    open suspend fun increment(
        key: String,
        counter: AtomicInteger,
    ): Long {
        val before = counter.get()
        delay(5)
        counter.set(before + 1)
        return currentCoroutineContext()[ReactorContext]!!.context[HeldLock::class.java].fence()
    }

    @Locked("#key")
    open suspend fun suspendForever(
        key: String,
        onStart: Runnable,
        onEnd: Runnable,
    ) {
        try {
            onStart.run()
            awaitCancellation()
        } finally {
            onEnd.run()
        }
    }

    @Locked("#key")
    open suspend fun fail(key: String) {
        delay(1)
        error("failed under $key")
    }

    @Locked("#key")
    open fun emitTwice(
        key: String,
        check: Runnable,
    ): Flow<Int> =
        flow {
            repeat(2) {
                delay(1)
                check.run()
                emit(it)
            }
        }

    @Scheduled(cron = "@yearly")
    @RunOnce("suspending")
    open suspend fun runJob(ticks: MutableList<Any>) {
        val tick = currentCoroutineContext()[ReactorContext]!!.context[JobRun::class.java].tick()
        delay(1)
        ticks.add(tick)
    }

    @Scheduled(cron = "@yearly")
    @RunOnce("endless")
    open suspend fun runEndlessJob(onStart: Runnable) {
        onStart.run()
        awaitCancellation()
    }

    @Cacheable("pages", key = "#key", sync = true)
    open suspend fun load(
        key: String,
        counter: AtomicInteger,
    ): Int {
        delay(50)
        return counter.incrementAndGet()
    }
}

/** Lets the Java tests call [SuspendingService] from coroutines. */
class SuspendingCaller(
    private val service: SuspendingService,
) {
    fun increment(
        key: String,
        counter: AtomicInteger,
    ): Mono<Long> =
        mono {
            service.increment(key, counter)
        }

    fun suspendForever(
        key: String,
        onStart: Runnable,
        onEnd: Runnable,
    ): Mono<*> =
        mono {
            service.suspendForever(key, onStart, onEnd)
        }

    fun fail(key: String): Mono<*> = mono { service.fail(key) }

    fun emitTwice(
        key: String,
        check: Runnable,
    ): Mono<List<Int>> =
        mono {
            service.emitTwice(key, check).toList()
        }

    fun runJob(ticks: MutableList<Any>): Mono<*> = mono { service.runJob(ticks) }

    fun runEndlessJob(onStart: Runnable): Mono<*> = mono { service.runEndlessJob(onStart) }

    fun load(
        key: String,
        counter: AtomicInteger,
    ): Mono<Int> = mono { service.load(key, counter) }
}
