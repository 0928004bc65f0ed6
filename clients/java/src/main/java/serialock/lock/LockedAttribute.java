package serialock.lock;

import java.lang.reflect.Method;
import java.time.Duration;
import java.util.List;
import java.util.function.Function;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.util.Assert;
import serialock.annotation.AnnotationValues;
import serialock.lease.LeaseRenewer;

/** The settings of one {@link Locked} method. Creating it fails for a mistake in them. */
final class LockedAttribute {
  private final Locked annotation;
  private final Function<List<String>, Lock> lockFactory;
  private final KeyExpression keys;
  private final Duration wait;
  private final @Nullable Duration ttl;
  private final @Nullable Duration longestHold;

  LockedAttribute(
      Method method,
      Locked annotation,
      AnnotationValues values,
      Function<List<String>, Lock> lockFactory) {
    Assert.isTrue(
        !annotation.shared() || annotation.permits() == 0, "give shared or permits, not both");
    this.annotation = annotation;
    this.lockFactory = lockFactory;
    this.keys = new KeyExpression(method, annotation.value(), values.beanFactory());
    this.wait = values.parseDuration(annotation.waitFor());
    this.ttl = parseTtl("ttl", annotation.ttl(), values);
    this.longestHold = parseTtl("longestHold", annotation.longestHold(), values);
  }

  Duration getWait() {
    return wait;
  }

  Lock createLock(MethodInvocation call) {
    Lock lock = lockFactory.apply(keys.evaluate(call));
    lock = annotation.shared() ? lock.shared() : lock;
    lock = annotation.permits() == 0 ? lock : lock.permits(annotation.permits());
    lock = ttl == null ? lock : lock.ttl(ttl);
    return longestHold == null ? lock : lock.longestHold(longestHold);
  }

  private static @Nullable Duration parseTtl(String name, String text, AnnotationValues values) {
    return text.isEmpty() ? null : LeaseRenewer.requireRenewable(name, values.parseDuration(text));
  }
}
