import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.StringJoiner;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.details.ServiceCacheListener;

/**
 * Curator's side of the benchmark. Arguments: a connection string, and how many instances stay.
 * For each number on stdin it runs that many rounds, and prints two times for each, in nanoseconds.
 */
public class CuratorRounds {
    record Change(long updated, long awake, int size) {}

    static final BlockingQueue<Long> UPDATES = new LinkedBlockingQueue<>();
    static final BlockingQueue<Change> CHANGES = new LinkedBlockingQueue<>();

    public static void main(String[] args) throws Exception {
        int staying = Integer.parseInt(args[1]);
        String service = "curator-" + staying;
        ServiceDiscovery<Void> server = connect(args[0]);
        ServiceDiscovery<Void> others = connect(args[0]);
        for (int port = 1; port <= staying; port++) {
            others.registerService(instance(service, port));
        }

        ServiceCache<Void> cache = connect(args[0]).serviceCacheBuilder().name(service).build();
        cache.addListener(new ServiceCacheListener() {
            @Override
            public void cacheChanged() {
                UPDATES.add(System.nanoTime());
            }

            @Override
            public void stateChanged(CuratorFramework client, ConnectionState state) {}
        });
        cache.start();
        new Thread(() -> {
            try {
                while (true) {
                    long updated = UPDATES.take();
                    CHANGES.add(new Change(updated, System.nanoTime(), cache.getInstances().size()));
                }
            } catch (InterruptedException stop) {
                Thread.currentThread().interrupt();
            }
        }).start();

        ServiceInstance<Void> leaving = instance(service, 9999);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            StringJoiner times = new StringJoiner(" ", "times ", "");
            for (int round = Integer.parseInt(line); round > 0; round--) {
                server.registerService(leaving);
                whenSizeIs(staying + 1);
                Thread.sleep(1);
                long start = System.nanoTime();
                server.unregisterService(leaving);
                Change change = whenSizeIs(staying);
                times.add((change.updated() - start) + " " + (change.awake() - start));
            }
            System.out.println(times);
        }
        System.exit(0);
    }

    static Change whenSizeIs(int size) throws InterruptedException {
        while (true) {
            Change change = CHANGES.take();
            if (change.size() == size) {
                return change;
            }
        }
    }

    static ServiceInstance<Void> instance(String service, int port) throws Exception {
        return ServiceInstance.<Void>builder().name(service).address("10.0.0.1").port(port).build();
    }

    static ServiceDiscovery<Void> connect(String servers) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(servers, new RetryForever(100));
        client.start();
        ServiceDiscovery<Void> discovery =
                ServiceDiscoveryBuilder.builder(Void.class).client(client).basePath("/services").build();
        discovery.start();
        return discovery;
    }
}
