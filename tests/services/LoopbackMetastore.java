import java.net.InetAddress;
import java.net.InetSocketAddress;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.metastore.HiveMetaStore.HMSHandler;
import org.apache.hadoop.hive.metastore.RetryingHMSHandler;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.TServerSocket;

/** Hive's own request handler, on loopback. Its own launcher listens on every interface. */
public class LoopbackMetastore {
  public static void main(String[] arguments) throws Exception {
    var configuration = new HiveConf(HMSHandler.class);
    var bare = new HMSHandler("metastore", configuration, false);
    var handler = RetryingHMSHandler.getProxy(configuration, bare, false);

    int port = Integer.parseInt(arguments[0]);
    var socket = new TServerSocket(new InetSocketAddress(InetAddress.getLoopbackAddress(), port));
    var settings = new TThreadPoolServer.Args(socket);
    settings.transportFactory(new TUGIContainingTransport.Factory());
    settings.processor(new TUGIBasedProcessor<>(handler));
    new TThreadPoolServer(settings).serve();
  }
}
