<?xml version="1.0" encoding="UTF-8"?>
<!-- Logs go to standard error, so that a tool's standard output can be parsed. -->
<Configuration>
  <Appenders>
    <Console name="stderr" target="SYSTEM_ERR">
      <PatternLayout pattern="%d{HH:mm:ss.SSS} %-5level %logger{1}: %message%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <Root level="${env:KAFKA_LOG_LEVEL:-warn}">
      <AppenderRef ref="stderr"/>
    </Root>
  </Loggers>
</Configuration>
