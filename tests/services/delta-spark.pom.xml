<?xml version="1.0" encoding="UTF-8"?>
<!-- Delta Lake's own connector, for the Spark that the readers' tests use. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>partwise</groupId>
  <artifactId>delta-spark</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId>
      <artifactId>delta-spark_4.3_2.13</artifactId>
      <version>4.5.0</version>
    </dependency>
  </dependencies>
</project>
