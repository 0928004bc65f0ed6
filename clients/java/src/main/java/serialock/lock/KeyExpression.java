package serialock.lock;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.aopalliance.intercept.MethodInvocation;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.expression.Expression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.Assert;
import org.springframework.util.ObjectUtils;

/** The key of a {@link Locked} method: SpEL as in {@code @Cacheable}, with placeholders. */
final class KeyExpression {
  private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

  private final Method method;
  private final Expression expression;
  private final BeanFactoryResolver beans;
  private final Set<String> parameterNames = new HashSet<>();

  /** Whether the expression has {@code ?:}, {@code ?.} or a condition, which may handle a null. */
  private final boolean handlesNull;

  /** The expression's {@code #root}. */
  public record Root(
      Method method, String methodName, Object[] args, Object target, Class<?> targetClass) {}

  KeyExpression(Method method, String text, ConfigurableBeanFactory beanFactory) {
    this.method = method;
    this.expression =
        new SpelExpressionParser().parseExpression(beanFactory.resolveEmbeddedValue(text));
    this.beans = new BeanFactoryResolver(beanFactory);
    this.handlesNull = text.contains("?");
    String[] declared = NAMES.getParameterNames(method);
    parameterNames.addAll(declared == null ? List.of() : Arrays.asList(declared));
    for (int index = 0; index < method.getParameterCount(); index++) {
      parameterNames.addAll(List.of("p" + index, "a" + index));
    }
  }

  List<String> evaluate(MethodInvocation call) {
    Object target = call.getThis();
    Object[] arguments = call.getArguments();
    Root root =
        new Root(
            method, method.getName(), arguments, target, AopProxyUtils.ultimateTargetClass(target));
    var context =
        new MethodBasedEvaluationContext(root, method, arguments, NAMES) {
          /** SpEL reads an unknown variable as null, which would give all callers one key. */
          @Override
          public @Nullable Object lookupVariable(String name) {
            Object value = super.lookupVariable(name);
            Assert.isTrue(
                value != null || handlesNull && parameterNames.contains(name),
                () -> "#" + name + " is null, or is not a parameter of " + method);
            return value;
          }
        };
    context.setBeanResolver(beans);
    return toKeys(expression.getValue(context)).toList();
  }

  private Stream<String> toKeys(@Nullable Object value) {
    Assert.notNull(value, () -> "The lock key is null for " + method);
    if (value instanceof Collection<?> elements) {
      return elements.stream().flatMap(this::toKeys);
    }
    if (ObjectUtils.isArray(value)) {
      return Arrays.stream(ObjectUtils.toObjectArray(value)).flatMap(this::toKeys);
    }
    String key = value.toString();
    Assert.isTrue(
        !key.startsWith(value.getClass().getName() + "@"),
        () -> "A lock key needs a toString method of its own: " + value.getClass().getName());
    return Stream.of(key);
  }
}
