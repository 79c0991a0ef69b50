import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** A reentrant lock that parses its holder's JSON, and throws if it cannot. */
final class OwnerJsonPeer extends JedisPeer {
  private record Owner(String macAddress, long jvmPid, long threadId) {}

  private final ObjectMapper json = new ObjectMapper();
  private final Owner me =
      new Owner("0A-1B-2C-3D-4E-5F", ProcessHandle.current().pid(), Thread.currentThread().getId());
  private final boolean quoted;
  private final String value;
  private int depth;

  OwnerJsonPeer(String[] args, boolean quoted) throws JsonProcessingException {
    super(args);
    this.quoted = quoted;
    String object = json.writeValueAsString(me);
    value = quoted ? json.writeValueAsString(object) : object;
    Executors.newSingleThreadScheduledExecutor()
        .scheduleAtFixedRate(() -> expireIfEqual(value), 0, lease / 3, TimeUnit.MILLISECONDS);
  }

  @Override
  void lock() throws JsonProcessingException, InterruptedException {
    while (!setIfFree(value) && !isMine(redis.get(KEY))) {
      Thread.sleep(500);
    }
    depth++;
  }

  private boolean isMine(String stored) throws JsonProcessingException {
    if (stored == null) {
      return false;
    }
    JsonNode owner = json.readTree(quoted ? json.readValue(stored, String.class) : stored);
    String address = owner.required("macAddress").textValue();
    JsonNode pid = owner.required("jvmPid");
    JsonNode thread = owner.required("threadId");
    boolean numbers = pid.canConvertToInt() && thread.canConvertToLong();
    if (!numbers || !address.matches("[0-9A-F]{2}(-[0-9A-F]{2}){5}")) {
      throw new IllegalStateException("not an owner: " + stored);
    }
    return me.equals(new Owner(address, pid.longValue(), thread.longValue()));
  }

  @Override
  void unlock() {
    if (--depth == 0 && !deleteIfEqual(value)) {
      throw new IllegalStateException("the lock was lost");
    }
  }
}
