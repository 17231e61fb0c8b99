/* Prints a store as JSON, using reel.h:  cc dump.c -o dump -lm && ./dump FILE */

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "reel.h"

static const char *comma(uint64_t position) { return position ? "," : ""; }

static void print_text(reel_bytes text) {
    putchar('"');
    for (const uint8_t *c = text.at; c < text.at + text.len; c++)
        printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    putchar('"');
}

static void print_list(const uint64_t *numbers, uint64_t count) {
    putchar('[');
    for (uint64_t i = 0; i < count; i++) printf(numbers[i] == REEL_NONE ? "%snull" : "%s%" PRIu64, comma(i), numbers[i]);
    putchar(']');
}

static void print_element(const reel_field *field, const uint8_t *element) {
    double number = reel_number(field, element);
    if (!reel_is_float(field)) printf("%" PRId64, reel_integer(field, element));
    else if (isfinite(number)) printf("%.17g", number);
    else printf("\"%s\"", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
}

static const char *print_value_index(const reel_field *field, uint64_t number, const reel_sample *sample) {
    reel_bytes index;
    uint64_t values, pixel[3];
    REEL_TRY(reel_value_index(field, number, &index, &values));
    if (!index.len) return NULL;
    printf(",\"value_index\":[");
    for (uint64_t v = 0; v < values; v++) {
        reel_value listed;
        REEL_TRY(reel_value_at(field, index, v, &listed));
        REEL_TRY(reel_nth_pixel(field, sample, &listed, listed.total / 2, pixel));
        printf("%s{\"value\":%" PRId64 ",\"total\":%" PRIu64 ",\"middle\":", comma(v), listed.value, listed.total);
        print_list(pixel, 3);
        putchar('}');
    }
    putchar(']');
    return NULL;
}

static const char *print_sample(const reel_field *field, uint64_t number) {
    reel_sample sample;
    REEL_TRY(reel_locate(field, number, &sample));
    REEL_TRY(reel_verify(field->store, sample.stored));
    printf(sample.present ? "%s{\"shape\":" : "%snull", comma(number));
    if (!sample.present) return NULL;
    print_list(sample.shape, field->ndim);
    if (!strcmp(field->role, "text")) {
        printf(",\"text\":");
        print_text(sample.stored);
    } else {
        printf(",\"elements\":[");
        for (uint64_t i = 0; i < sample.elements; i++) {
            printf("%s", comma(i));
            print_element(field, reel_element(field, &sample, i));
        }
        putchar(']');
        REEL_TRY(print_value_index(field, number, &sample));
    }
    putchar('}');
    return NULL;
}

static const char *print_fields(const reel *store, int readable) {
    for (uint64_t number = 0, printed = 0; number < store->fields; number++) {
        reel_field field;
        REEL_TRY(reel_field_at(store, number, &field));
        if (field.readable != readable) continue;
        printf(readable ? "%s{\"name\":" : "%s", comma(printed++));
        print_text(field.name);
        if (!readable) continue;
        printf(",\"dtype\":\"%s\",\"role\":\"%s\",\"tile_edge\":%" PRIu64 ",\"dims\":", field.dtype, field.role, field.edge);
        print_list(field.dims, field.ndim);
        printf(",\"samples\":[");
        for (uint64_t sample = 0; sample < store->samples; sample++) REEL_TRY(print_sample(&field, sample));
        printf("]}");
    }
    return NULL;
}

static const char *print_searches(const reel *store) {
    reel_field keys;
    if (!store->key_order.len) return NULL;
    REEL_TRY(reel_field_named(store, "key", &keys));
    for (uint64_t number = 0, found; number < store->samples; number++) {
        reel_sample key;
        REEL_TRY(reel_locate(&keys, number, &key));
        printf("%s[", comma(number));
        for (uint64_t nth = 0;; nth++) {
            REEL_TRY(reel_find(&keys, key.stored, nth, &found));
            if (found == REEL_NONE) break;
            printf("%s%" PRIu64, comma(nth), found);
        }
        putchar(']');
    }
    return NULL;
}

static const char *print_store(const char *path) {
    reel store;
    struct stat status;
    int file = open(path, O_RDONLY);
    REEL_CHECK(file >= 0 && !fstat(file, &status), "the file cannot be opened");
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
    REEL_CHECK(bytes != MAP_FAILED, "the file is empty or cannot be mapped");
    REEL_TRY(reel_open(&store, bytes, (uint64_t)status.st_size));
    REEL_TRY(reel_verify(&store, store.attributes));
    printf("{\"samples\":%" PRIu64 ",\"fingerprint\":\"", store.samples);
    for (int i = 0; i < 32; i++) printf("%02x", store.fingerprint[i]);
    printf("\",\"attributes\":");
    fwrite(store.attributes.at, 1, store.attributes.len, stdout);
    printf(",\"unreadable\":[");
    REEL_TRY(print_fields(&store, 0));
    printf("],\"fields\":[");
    REEL_TRY(print_fields(&store, 1));
    printf("],\"samples_by_key\":[");
    REEL_TRY(print_searches(&store));
    puts("]}");
    return NULL;
}

int main(int argc, char **argv) {
    const char *error = argc == 2 ? print_store(argv[1]) : "give one .reel file";
    if (error) fprintf(stderr, "%s: %s\n", argv[argc - 1], error);
    return error != NULL;
}
