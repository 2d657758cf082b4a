package com.sun.jersey.spi.container.servlet;

/** Stands in for Jersey, which the NameNode loads for WebHDFS. No test uses WebHDFS. */
public class ServletContainer extends javax.servlet.http.HttpServlet {}
