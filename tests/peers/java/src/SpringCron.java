import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import org.springframework.scheduling.support.CronExpression;

/**
 * Answers each line of {@code expression|zone|second|count} with the seconds of Spring's next
 * matches, or with {@code refused}.
 */
public final class SpringCron {
  private SpringCron() {}

  /** Reads questions until its input ends. */
  public static void main(String[] arguments) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      System.out.println(answer(line.split("\\|")));
    }
  }

  private static String answer(String[] question) {
    if (!CronExpression.isValidExpression(question[0])) {
      return "refused";
    }
    CronExpression expression = CronExpression.parse(question[0]);
    ZonedDateTime time =
        Instant.ofEpochSecond(Long.parseLong(question[2])).atZone(ZoneId.of(question[1]));
    StringBuilder answer = new StringBuilder("times");
    for (int left = Integer.parseInt(question[3]); left > 0; left--) {
      time = expression.next(time);
      if (time == null) {
        break;
      }
      answer.append(' ').append(time.toEpochSecond());
    }
    return answer.toString();
  }
}
