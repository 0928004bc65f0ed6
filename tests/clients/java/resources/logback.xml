<?xml version="1.0" encoding="UTF-8"?>
<configuration>
  <include resource="org/springframework/boot/logging/logback/defaults.xml"/>
  <include resource="org/springframework/boot/logging/logback/console-appender.xml"/>
  <!-- It would log each start-up that a test expects to fail. -->
  <logger name="org.springframework.boot.SpringApplication" level="off"/>
  <root level="warn">
    <appender-ref ref="CONSOLE"/>
  </root>
</configuration>
