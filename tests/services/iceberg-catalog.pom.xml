<?xml version="1.0" encoding="UTF-8"?>
<!-- Iceberg's own catalog code, which LoopbackCatalog.java serves. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>partwise</groupId>
  <artifactId>iceberg-catalog</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.iceberg</groupId>
      <artifactId>iceberg-core</artifactId>
      <version>1.12.0</version>
    </dependency>
  </dependencies>
</project>
