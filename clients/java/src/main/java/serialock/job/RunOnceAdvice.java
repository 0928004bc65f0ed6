package serialock.job;

import java.lang.reflect.Method;
import java.time.Duration;
import java.time.Instant;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Scheduled;
import org.springframework.scheduling.annotation.Schedules;
import org.springframework.util.Assert;
import serialock.annotation.AnnotationValues;
import serialock.annotation.MethodKind;
import serialock.annotation.PassThroughAdvice;
import serialock.annotation.ReactiveMethod;
import serialock.async.Futures;
import serialock.lease.LeaseRenewer;

/** What {@link RunOnce} does around one method. Internal. */
public final class RunOnceAdvice implements MethodInterceptor {
  private final Job job;
  private final boolean returnsFuture;

  private RunOnceAdvice(Job job, boolean returnsFuture) {
    this.job = job;
    this.returnsFuture = returnsFuture;
  }

  /** Reads the annotations now, so that a mistake in them fails at start-up. */
  public static MethodInterceptor create(
      Class<?> type,
      Method method,
      RunOnce annotation,
      AnnotationValues values,
      JobManager manager) {
    Set<Scheduled> schedules =
        AnnotatedElementUtils.getMergedRepeatableAnnotations(
            method, Scheduled.class, Schedules.class);
    Assert.isTrue(schedules.size() == 1, "it needs exactly one @Scheduled beside it");
    MethodKind kind = MethodKind.of(type, method);
    Assert.isTrue(
        kind != MethodKind.BLOCKING || method.getReturnType() == void.class,
        "the method must return void, a CompletableFuture or a reactive type");
    Assert.isTrue(annotation.attempts() >= 1, "attempts must be at least 1");
    Duration lease =
        LeaseRenewer.requireRenewable("lease", values.parseDuration(annotation.lease()));
    Duration late = annotation.late().isEmpty() ? null : values.parseDuration(annotation.late());
    String key =
        annotation.value().isEmpty()
            ? "serialock:job:" + type.getName() + "." + method.getName()
            : values.resolve(annotation.value());
    Optional<Schedule> schedule = Schedule.of(schedules.iterator().next(), values::resolve);
    Optional<Job> job =
        schedule.map(each -> new Job(key, each, lease, late, annotation.attempts(), manager));
    job.ifPresent(manager::declare);
    MethodInterceptor claiming =
        job.<MethodInterceptor>map(each ->
                kind == MethodKind.REACTIVE
                    ? new ReactiveRunOnceAdvice(method, each)
                    : new RunOnceAdvice(each, kind == MethodKind.FUTURE))
            .orElseGet(() -> createDisabled(key, kind, method));
    MethodInterceptor claimed = createPassThrough(type, method);
    return call ->
        (JobRun.MANUAL_KEY.isBound() && JobRun.MANUAL_KEY.get().equals(key) ? claimed : claiming)
            .invoke(call);
  }

  /**
   * Claims nothing. The method sees the run of {@link TestJobRuns}, or one for the present time.
   */
  public static MethodInterceptor createPassThrough(Class<?> type, Method method) {
    return new PassThroughAdvice<>(
        type, method, JobRun.CURRENT, JobRun.class, () -> JobRun.createStub(Instant.now()));
  }

  /** Spring calls a reactive method at start-up even if its schedule is turned off. */
  private static MethodInterceptor createDisabled(String key, MethodKind kind, Method method) {
    return _ -> {
      var failure = new IllegalStateException("The job " + key + " is turned off");
      if (kind == MethodKind.REACTIVE) {
        return new ReactiveMethod(method).toFailure(failure);
      }
      throw failure;
    };
  }

  @Override
  public @Nullable Object invoke(MethodInvocation call) throws Throwable {
    Supplier<Optional<JobRun>> claim = job.prepareClaim();
    if (!returnsFuture) {
      return runAttempts(call, claim);
    }
    var result = new CompletableFuture<Object>();
    Futures.CALLBACK_EXECUTOR.execute(() -> {
      try {
        result.complete(runAttempts(call, claim));
      } catch (Throwable failure) {
        result.completeExceptionally(failure);
      }
    });
    return result;
  }

  /** Throws the failure of this node's last attempt, so that Spring's error handler gets it. */
  private @Nullable Object runAttempts(MethodInvocation call, Supplier<Optional<JobRun>> claim)
      throws Throwable {
    Optional<JobRun> run = claim.get();
    while (run.isPresent()) {
      try {
        return runAttempt(run.get(), ((ProxyMethodInvocation) call).invocableClone());
      } catch (Throwable failure) {
        run = job.claimAfterFailure(failure);
        if (run.isEmpty()) {
          throw failure;
        }
      }
    }
    return null;
  }

  private @Nullable Object runAttempt(JobRun run, MethodInvocation call) throws Throwable {
    boolean isSuccess = false;
    try {
      Object result = ScopedValue.where(JobRun.CURRENT, run).call(call::proceed);
      if (result instanceof CompletionStage<?> work) {
        result = Futures.awaitUninterruptibly(work.toCompletableFuture());
      }
      isSuccess = true;
      return result;
    } finally {
      job.finish(run, isSuccess).join();
    }
  }
}
