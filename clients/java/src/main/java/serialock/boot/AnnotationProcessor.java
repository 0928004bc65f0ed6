package serialock.boot;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.framework.autoproxy.AbstractBeanFactoryAwareAdvisingPostProcessor;
import org.springframework.aop.support.AopUtils;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;
import org.springframework.expression.ParseException;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Puts advice around the methods that have an annotation. The advice runs outside the bean's other
 * advice, so a transaction ends before its lock is released or its job is reported as done.
 */
final class AnnotationProcessor<A extends Annotation>
    extends AbstractBeanFactoryAwareAdvisingPostProcessor {
  private static final long serialVersionUID = 1;

  /** Makes one method's advice, or throws to say what is wrong with the method. */
  interface AdviceFactory<A> {
    MethodInterceptor getAdvice(Class<?> type, Method method, A annotation);
  }

  private final Class<A> annotation;
  private final transient AdviceFactory<A> factory;
  private final transient Map<MethodClassKey, MethodInterceptor> advice = new ConcurrentHashMap<>();

  AnnotationProcessor(Class<A> annotation, int order, AdviceFactory<A> factory) {
    this.annotation = annotation;
    this.factory = factory;
    MethodInterceptor dispatch =
        call ->
            getAdvice(AopProxyUtils.ultimateTargetClass(call.getThis()), call.getMethod())
                .invoke(call);
    this.advisor =
        new DefaultPointcutAdvisor(
            new AnnotationMatchingPointcut(null, annotation, true), dispatch);
    setBeforeExistingAdvisors(true);
    setProxyTargetClass(true);
    setOrder(order);
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    Class<?> type = AopProxyUtils.ultimateTargetClass(bean);
    if (AnnotationUtils.isCandidateClass(type, annotation)) {
      ReflectionUtils.doWithMethods(
          type,
          method -> getAdvice(type, method),
          ReflectionUtils.USER_DECLARED_METHODS.and(
              method -> AnnotatedElementUtils.hasAnnotation(method, annotation)));
    }
    return super.postProcessAfterInitialization(bean, name);
  }

  private MethodInterceptor getAdvice(Class<?> type, Method called) {
    MethodClassKey key = new MethodClassKey(called, type);
    MethodInterceptor cached = advice.get(key);
    if (cached == null) {
      // Not computeIfAbsent: making advice can create beans, which come back here.
      cached =
          createAdvice(ClassUtils.getUserClass(type), AopUtils.getMostSpecificMethod(called, type));
      advice.putIfAbsent(key, cached);
    }
    return cached;
  }

  private MethodInterceptor createAdvice(Class<?> type, Method method) {
    try {
      Assert.isTrue(
          (method.getModifiers() & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL)) == 0,
          "Spring cannot intercept a private, static or final method");
      return factory.getAdvice(
          type, method, AnnotatedElementUtils.findMergedAnnotation(method, annotation));
    } catch (IllegalArgumentException | ParseException e) {
      String methodName = type.getName() + "." + method.getName();
      throw new IllegalStateException(
          "@" + annotation.getSimpleName() + " on " + methodName + ": " + e.getMessage(), e);
    }
  }
}
