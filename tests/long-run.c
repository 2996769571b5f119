/* long-run INTERVALS SECONDS ENGINES: prints a recording of made-up servers with hundreds of
 * threads and a request in each interval, for the tests of what a long run must not outgrow.
 * The seventh request takes 36.3 s, and the others one. */
#include <stdio.h>
#include <stdlib.h>

#include "recording/encoder.h"
#include "unit/busy_engine.h"
#include "util/clock.h"
#include "util/text.h"

enum { EXPERTS = 16, MORE_THREADS = 300, KEPT_REQUESTS = 256, MOST_ENGINES = 64 };

static void start(struct snapshot *engine, uint64_t place, uint64_t places)
{
    busy_engine_start(engine, EXPERTS);
    engine->waits = (struct waits){ 0 };
    engine->run.engine_index = place;
    engine->run.generation = 1 + place;
    engine->run.pid += place;
    engine->run.is_partial = place + 1 < places;
    TEXT_SET(engine->run.engine, "llama.cpp");
    TEXT_FORMAT(engine->run.model, "model-%u.gguf", (unsigned)place);
    for (unsigned i = 0; i < MORE_THREADS; i++)
        *LIST_ADD(engine->threads) = (struct thread){ .tid = 5000 + i, .name = "<<<<<<<<<<<<<<<" };
}

static void run(struct snapshot *engine, uint64_t seconds, uint64_t *seed)
{
    busy_engine_run_a_second(engine, seed);
    engine->run.elapsed_ns += (seconds - 1) * NS_PER_S;
    engine->run.wall_ns += (seconds - 1) * NS_PER_S;
    if (engine->requests.count < KEPT_REQUESTS)
        LIST_ADD(engine->requests);
    uint64_t id = engine->tokens.requests++;
    uint64_t queue_ns = id == 6 ? 35300 * NS_PER_MS : 0;
    struct request *request = &engine->requests.at[id < KEPT_REQUESTS ? id : 0];
    *request = (struct request){
        .id = id + 1,
        .state = REQUEST_DONE,
        .ended = 1,
        .prompt_tokens = 100 + next_random(seed) % 200,
        .decode_tokens = 30 + next_random(seed) % 20,
        .decode_ns = NS_PER_S / 2,
        .first_token_ns = NS_PER_S / 2,
        .client = "192.0.2.7",
        .queue_ns = queue_ns,
        .prefill_ns = NS_PER_S / 2,
        .answer_ns = NS_PER_S / 2,
        .ttft_ns = queue_ns + NS_PER_S / 2,
        .total_ns = queue_ns + NS_PER_S,
    };
    waits_add(&engine->waits, request);
    snapshot_sort(engine);
}

int main(int argc, char **argv)
{
    static struct snapshot engines[MOST_ENGINES];
    if (argc != 4)
        return EXIT_USAGE;
    uint64_t intervals = strtoull(argv[1], NULL, 10), seconds = strtoull(argv[2], NULL, 10);
    uint64_t places = MIN(strtoull(argv[3], NULL, 10), MOST_ENGINES), seed = 1;
    struct bytes bytes = { 0 };
    struct encoder *encoder = encoder_open(&bytes);
    for (uint64_t interval = 0; interval <= intervals; interval++) {
        for (uint64_t place = 0; place < places; place++) {
            if (interval)
                run(&engines[place], seconds, &seed);
            else
                start(&engines[place], place, places);
            if (!encoder_add(encoder, &engines[place], &bytes, &(struct error){ 0 }))
                return EXIT_FAILURE;
        }
        fwrite(bytes.at, 1, bytes.count, stdout);
        bytes.count = 0;
    }
    encoder_close(encoder, &bytes);
    fwrite(bytes.at, 1, bytes.count, stdout);
    bytes_free(&bytes);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
