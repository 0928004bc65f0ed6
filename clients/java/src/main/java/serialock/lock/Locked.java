package serialock.lock;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Runs the method under a lock, which lasts until its work and its transaction, or the caller's,
 * have ended. The method may return a {@code CompletionStage} or a reactive type, or be a Kotlin
 * suspending function. {@link HeldLock#current} gives the fence. Attributes may have placeholders.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface Locked {
  /**
   * SpEL for the key, such as {@code "'account:' + #id"}. A list or an array locks all its keys.
   */
  String value();

  /** How long to queue before the call fails with LockTimeout. */
  String waitFor() default "10s";

  /** See {@link Lock#ttl}. */
  String ttl() default "";

  /** See {@link Lock#longestHold}. */
  String longestHold() default "";

  /** See {@link Lock#shared}. */
  boolean shared() default false;

  /** See {@link Lock#permits}. */
  int permits() default 0;
}
