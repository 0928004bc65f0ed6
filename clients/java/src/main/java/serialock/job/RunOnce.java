package serialock.job;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Beside {@code @Scheduled}: of all the nodes that fire, one runs each tick. {@link JobRun#current}
 * gives the tick. The method returns void, a {@code CompletionStage} or a reactive type, or is a
 * Kotlin suspending function.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface RunOnce {
  /** The job's Redis key. By default it is made from the names of the class and the method. */
  String value() default "";

  /** How long a run outlives a node that dies. It renews itself; no other run starts meanwhile. */
  String lease() default "30s";

  /** A tick that is older than this is not run. By default there is no limit. */
  String late() default "";

  /**
   * How often a tick may be tried, if runs fail or their nodes die. Above 1, the nodes that did not
   * get the tick wait until its run has ended. Raise it only for a job that is safe to repeat.
   */
  int attempts() default 1;
}
