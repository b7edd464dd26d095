// Sends a 16-bit WAV file and prints its subtitles, with Java 25, Kafka's client and Jackson.
//
//   java -cp "infra/target/jars/*" examples/ProduceAndRead.java BROKER FILE.wav [TOPIC_PREFIX]

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import javax.sound.sampled.AudioSystem;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

static final int RECORDS_PER_SECOND = 10;

record LineId(String track, long utterance) {}

final String meeting = UUID.randomUUID().toString();
final String meetingKey = "default/" + meeting;
final Map<LineId, List<String>> committedWords = new HashMap<>();
final Set<LineId> finalLines = new HashSet<>();

void main(String[] args) throws Exception {
  String topicPrefix = args.length > 2 ? args[2] : "surtitle.";
  Map<String, Object> config =
      Map.of("bootstrap.servers", args[0], "group.id", meeting, "auto.offset.reset", "earliest");
  sendAudio(config, topicPrefix + "audio", new File(args[1]));
  printSubtitles(config, topicPrefix + "subtitles");
}

/** Sends the file as one track. Each record's value is PCM, and its headers describe the frame. */
void sendAudio(Map<String, Object> config, String topic, File wavFile) throws Exception {
  try (var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteArraySerializer());
      var audio = AudioSystem.getAudioInputStream(wavFile)) {
    var format = audio.getFormat();
    int sampleRate = (int) format.getSampleRate();
    int samplesPerRecord = sampleRate / RECORDS_PER_SECOND;
    var headers = new HashMap<String, Object>();
    headers.put("meeting", meeting);
    headers.put("track", "mic");
    headers.put("epoch_ms", System.currentTimeMillis());
    headers.put("rate", sampleRate);
    headers.put("channels", format.getChannels());

    for (long offset = 0; offset < audio.getFrameLength(); offset += samplesPerRecord) {
      headers.put("offset", offset);
      if (offset + samplesPerRecord >= audio.getFrameLength()) {
        headers.put("then", "end");
      }
      byte[] pcm = audio.readNBytes(samplesPerRecord * format.getFrameSize());
      var record = new ProducerRecord<>(topic, meetingKey + "/mic", pcm);
      headers.forEach((name, value) -> record.headers().add(name, value.toString().getBytes()));
      producer.send(record);
    }
  }
}

/** Prints each final line in its original language, until the track ends. */
void printSubtitles(Map<String, Object> config, String topic) throws IOException {
  var objectMapper = new ObjectMapper();
  try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
    consumer.subscribe(List.of(topic));
    while (true) {
      for (var record : consumer.poll(Duration.ofSeconds(1))) {
        if (!record.key().equals(meetingKey)) {
          continue;
        }
        var event = objectMapper.readTree(record.value());
        String type = event.get("type").asText();
        if (type.equals("flushed") && event.get("ended").asBoolean()) {
          return;
        }
        if (type.equals("update") && event.get("source_language").isNull()) {
          mergeUpdate(event);
        }
      }
    }
  }
}

/** Appends the update's new words to its line. Delivery is at least once, so some may be known. */
void mergeUpdate(JsonNode update) {
  var lineId = new LineId(update.get("track").asText(), update.get("utterance").asLong());
  var words = committedWords.computeIfAbsent(lineId, _ -> new ArrayList<>());
  int index = update.get("index").asInt();
  if (finalLines.contains(lineId) || index > words.size()) {
    return;
  }
  for (var word : update.get("committed")) {
    if (index == words.size()) {
      words.add(word.get("text").asText());
    }
    index++;
  }
  if (update.get("final").asBoolean()) {
    finalLines.add(lineId);
    IO.println(update.get("language").asText() + ":" + String.join("", words));
  }
}
