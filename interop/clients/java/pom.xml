<?xml version="1.0" encoding="UTF-8"?>
<!-- Only names jars, one set per profile. The sources are few enough to hand straight to javac. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmill.interop</groupId>
  <artifactId>java-client</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.15.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>

  <profiles>
    <profile>
      <id>current</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-clients</artifactId>
          <version>4.4.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>2.3.0</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-clients</artifactId>
          <version>2.3.0</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>checkstyle</id>
      <dependencies>
        <dependency>
          <groupId>com.puppycrawl.tools</groupId>
          <artifactId>checkstyle</artifactId>
          <version>12.3.1</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
