<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: it names the jars that make up an Apache Kafka distribution. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmill.interop</groupId>
  <artifactId>kafka-distribution</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <apache.kafka>4.4.0</apache.kafka>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>${apache.kafka}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-tools</artifactId>
      <version>${apache.kafka}</version>
    </dependency>
    <!-- LocalTieredStorage, the only plug-in for tiered storage that Kafka has. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-storage</artifactId>
      <version>${apache.kafka}</version>
      <classifier>test-fixtures</classifier>
    </dependency>
    <!-- Kafka's jars log through SLF4J and leave the backend to whoever packages them. -->
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.5</version>
    </dependency>
  </dependencies>
</project>
