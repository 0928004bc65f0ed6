package serialock.job;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.lang.reflect.Method;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import reactor.core.publisher.Flux;
import serialock.annotation.ReactiveMethod;
import serialock.async.Futures;

/**
 * What {@link RunOnce} does around a reactive method. Spring calls such a method once and
 * subscribes at each firing, so each subscription claims a tick.
 */
final class ReactiveRunOnceAdvice implements MethodInterceptor {
  private final ReactiveMethod method;
  private final Job job;

  ReactiveRunOnceAdvice(Method method, Job job) {
    this.method = new ReactiveMethod(method);
    this.job = job;
  }

  @Override
  public Object invoke(MethodInvocation call) {
    return method.toReturnValue(
        Flux.defer(() -> runAttempt(call, job.prepareClaim(), Flux.empty())));
  }

  /** {@code fallback} is the result if {@code claim} gets no run. */
  private Flux<Object> runAttempt(
      MethodInvocation call, Supplier<Optional<JobRun>> claim, Flux<Object> fallback) {
    var hasRun = new AtomicBoolean();
    return ReactiveMethod.using(
            claimAsync(claim),
            run -> {
              hasRun.set(run.isPresent());
              return run.map(each -> method.invoke(call, JobRun.CURRENT, JobRun.class, each))
                  .orElse(fallback);
            },
            (run, isSuccess) -> Futures.handOff(finish(run, isSuccess)))
        .onErrorResume(
            _ -> hasRun.get(),
            failure -> runAttempt(call, () -> job.claimAfterFailure(failure), Flux.error(failure)));
  }

  /** A run that is granted after a cancellation is reported as failed. */
  private CompletableFuture<Optional<JobRun>> claimAsync(Supplier<Optional<JobRun>> claim) {
    var result = new CompletableFuture<Optional<JobRun>>();
    CompletableFuture.supplyAsync(claim, Futures.CALLBACK_EXECUTOR)
        .whenComplete((run, failure) -> {
          if (failure != null) {
            result.completeExceptionally(Futures.unwrap(failure));
          } else if (!result.complete(run)) {
            finish(run, false);
          }
        });
    return result;
  }

  private CompletableFuture<?> finish(Optional<JobRun> run, boolean isSuccess) {
    return run.isPresent() ? job.finish(run.get(), isSuccess) : completedFuture(null);
  }
}
