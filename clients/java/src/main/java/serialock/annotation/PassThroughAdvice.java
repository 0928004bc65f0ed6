package serialock.annotation;

import java.lang.reflect.Method;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;

/**
 * Replaces the advice of an annotation when serialock is disabled. The method still finds a current
 * lock or run: the one that a test has supplied, or else a stub. Internal.
 */
public final class PassThroughAdvice<T> implements MethodInterceptor {
  private final @Nullable ReactiveMethod reactiveMethod;
  private final ScopedValue<T> current;
  private final Class<T> contextKey;
  private final Supplier<T> stubs;

  /** Refuses the same return types as the real advice. */
  public PassThroughAdvice(
      Class<?> type,
      Method method,
      ScopedValue<T> current,
      Class<T> contextKey,
      Supplier<T> stubs) {
    this.reactiveMethod =
        MethodKind.of(type, method) == MethodKind.REACTIVE ? new ReactiveMethod(method) : null;
    this.current = current;
    this.contextKey = contextKey;
    this.stubs = stubs;
  }

  @Override
  public @Nullable Object invoke(MethodInvocation call) throws Throwable {
    T value = current.isBound() ? current.get() : stubs.get();
    return reactiveMethod == null
        ? ScopedValue.where(current, value).call(call::proceed)
        : reactiveMethod.toReturnValue(reactiveMethod.invoke(call, current, contextKey, value));
  }
}
