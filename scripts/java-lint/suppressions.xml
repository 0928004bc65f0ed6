<?xml version="1.0"?>
<!DOCTYPE suppressions PUBLIC "-//Checkstyle//DTD SuppressionFilter Configuration 1.2//EN"
    "https://checkstyle.org/dtds/suppressions_1_2.dtd">
<suppressions>
  <!-- Only the starter is a library. -->
  <suppress checks="MissingJavadoc" files="(^|/)(tests/(clients|cron_oracle)|bench/java|examples/spring-shop)/"/>
</suppressions>
