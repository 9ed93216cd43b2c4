import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;
import org.apache.curator.x.discovery.ServiceCache;
import org.apache.curator.x.discovery.ServiceDiscovery;
import org.apache.curator.x.discovery.ServiceDiscoveryBuilder;
import org.apache.curator.x.discovery.ServiceInstance;
import org.apache.curator.x.discovery.details.JsonInstanceSerializer;
import org.apache.curator.x.discovery.details.ServiceCacheListener;

/**
 * The real Curator, driven by lines on stdin. Arguments: a connection string, and the service to
 * watch, whose instances are printed whenever they change.
 */
public class CuratorPeer {
    public static void main(String[] args) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], new RetryForever(100));
        client.start();
        ServiceDiscovery<Object> discovery = ServiceDiscoveryBuilder.builder(Object.class)
                .client(client)
                .basePath("/services")
                // Not the compatible mode, which leaves `enabled` out.
                .serializer(new JsonInstanceSerializer<>(Object.class, false))
                .build();
        discovery.start();

        ServiceCache<Object> cache = discovery.serviceCacheBuilder().name(args[1]).build();
        cache.addListener(new ServiceCacheListener() {
            @Override
            public void cacheChanged() {
                List<String> instances =
                        cache.getInstances().stream().map(CuratorPeer::describe).sorted().toList();
                System.out.println("cache " + instances);
            }

            @Override
            public void stateChanged(CuratorFramework client, ConnectionState state) {}
        });
        cache.start();
        System.out.println("ready");

        BufferedReader input =
                new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            // COMMAND SERVICE HOST PORT
            String[] words = line.split(" ");
            ServiceInstance<Object> instance = ServiceInstance.builder()
                    .name(words[1])
                    .id("id-" + words[3])
                    .address(words[2])
                    .port(Integer.parseInt(words[3]))
                    .payload(new HashMap<>(Map.of("zone", "a")))
                    .enabled(!words[0].equals("disable"))
                    .build();
            switch (words[0]) {
                case "register" -> discovery.registerService(instance);
                case "enable", "disable" -> discovery.updateService(instance);
                case "unregister" -> discovery.unregisterService(instance);
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.exit(0);
    }

    private static String describe(ServiceInstance<Object> instance) {
        long age = System.currentTimeMillis() - instance.getRegistrationTimeUTC();
        return String.join(" ", instance.getName(), instance.getAddress(),
                String.valueOf(instance.getPort()), instance.getServiceType().name(),
                instance.isEnabled() ? "enabled" : "disabled",
                0 <= age && age < 600_000 ? "recent" : "stale");
    }
}
