import com.fasterxml.jackson.annotation.JsonAutoDetect;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import org.apache.iceberg.catalog.Namespace;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.AlreadyExistsException;
import org.apache.iceberg.exceptions.CommitFailedException;
import org.apache.iceberg.exceptions.NoSuchNamespaceException;
import org.apache.iceberg.exceptions.NoSuchTableException;
import org.apache.iceberg.inmemory.InMemoryCatalog;
import org.apache.iceberg.rest.CatalogHandlers;
import org.apache.iceberg.rest.RESTCatalogProperties.SnapshotMode;
import org.apache.iceberg.rest.RESTSerializers;
import org.apache.iceberg.rest.requests.CreateNamespaceRequest;
import org.apache.iceberg.rest.requests.CreateTableRequest;
import org.apache.iceberg.rest.requests.UpdateTableRequest;

// A REST catalog on the loopback address. Iceberg's own CatalogHandlers check each commit.
// usage: LoopbackCatalog.java PORT WAREHOUSE

final InMemoryCatalog catalog = new InMemoryCatalog();
final ObjectMapper json = new ObjectMapper()
    .setVisibility(PropertyAccessor.FIELD, JsonAutoDetect.Visibility.ANY)
    .configure(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES, false)
    .setPropertyNamingStrategy(PropertyNamingStrategies.KEBAB_CASE);

void main(String[] arguments) throws IOException {
  RESTSerializers.registerAll(json);
  catalog.initialize("test", Map.of("warehouse", arguments[1]));
  var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[0]));
  var server = HttpServer.create(address, 0);
  server.createContext("/v1/", this::serve);
  server.start();
  IO.println("listening on " + server.getAddress().getPort());
}

void serve(HttpExchange exchange) throws IOException {
  int status = 200;
  Object answer;
  try {
    answer = answer(exchange.getRequestURI().getPath().split("/"), exchange.getRequestBody().readAllBytes());
  } catch (RuntimeException | IOException error) {
    status = switch (error) {
      case NoSuchTableException _, NoSuchNamespaceException _ -> 404;
      case CommitFailedException _, AlreadyExistsException _ -> 409;
      default -> 400;
    };
    var type = error.getClass().getSimpleName();
    answer = Map.of("error", Map.of("message", error.toString(), "type", type, "code", status));
  }
  byte[] body = json.writeValueAsBytes(answer);
  exchange.sendResponseHeaders(status, body.length);
  exchange.getResponseBody().write(body);
  exchange.close();
}

// The path is /v1/config, or /v1/namespaces[/NAMESPACE/tables[/TABLE]].
Object answer(String[] path, byte[] body) throws IOException {
  if (path[2].equals("config")) {
    return Map.of("defaults", Map.of(), "overrides", Map.of());
  }
  if (path.length == 3) {
    return CatalogHandlers.createNamespace(catalog, json.readValue(body, CreateNamespaceRequest.class));
  }
  var namespace = Namespace.of(path[3].split("\u001f"));
  if (path.length == 5) {
    var request = json.readValue(body, CreateTableRequest.class);
    return request.stageCreate()
        ? CatalogHandlers.stageTableCreate(catalog, namespace, request)
        : CatalogHandlers.createTable(catalog, namespace, request);
  }
  var table = TableIdentifier.of(namespace, path[5]);
  return body.length == 0
      ? CatalogHandlers.loadTable(catalog, table, SnapshotMode.ALL)
      : CatalogHandlers.updateTable(catalog, table, json.readValue(body, UpdateTableRequest.class));
}
