/* Reads .reel files in C99, following SPEC.md. Give it the bytes of a whole file, mapped or read; it allocates
 * nothing. A function that can fail returns NULL, or a message that says what is wrong. Link with -lm.
 *
 *     reel store; reel_field field; reel_sample sample; const char *error;
 *     if ((error = reel_open(&store, bytes, size)) || (error = reel_field_named(&store, "frames", &field)) ||
 *         (error = reel_locate(&field, 3, &sample)) || (error = reel_verify(&store, sample.stored))) ...
 */
#ifndef REEL_H
#define REEL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#define REEL_PAGE 4096
#define REEL_NONE UINT64_MAX
#define REEL_CHECK(holds, problem) do { if (!(holds)) return problem; } while (0)
#define REEL_TRY(call) do { const char *error_ = (call); if (error_) return error_; } while (0)

typedef struct { const uint8_t *at; uint64_t len; } reel_bytes;

typedef struct {
    reel_bytes file, names, body, key_order, attributes; /* the attributes are JSON; verify them before use */
    uint64_t samples, fields, header_len, entry_len;
    const uint8_t *fingerprint; /* 32 bytes */
    uint32_t crc_table[256];
} reel;

typedef struct {
    const reel *store;
    reel_bytes name, data, index, value_table, value_data;
    char dtype[9], role[9];
    int readable; /* if 0, the field needs a newer reader, and only its name is valid */
    uint64_t size, ndim, edge, row_len, dims[8]; /* size: of an element; edge: 0 if plain */
} reel_field;

typedef struct {
    int present;
    reel_bytes stored;
    uint64_t shape[8], elements;
    uint64_t frames, height, width, channels, down, across; /* of an image or mask, and its tiles */
} reel_sample;

typedef struct { int64_t value; uint64_t total; reel_bytes rows; } reel_value;

static inline uint64_t reel_uint(const uint8_t *at, uint64_t size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | at[size];
    return value;
}

/* A product that overflows becomes REEL_NONE, which passes no bounds check. */
static inline uint64_t reel_mul(uint64_t a, uint64_t b) { return b && a > REEL_NONE / b ? REEL_NONE : a * b; }
static inline uint64_t reel_ceil(uint64_t a, uint64_t b) { return a / b + (a % b != 0); }

static inline uint32_t reel_crc(const reel *store, uint32_t crc, const uint8_t *at, uint64_t len) {
    for (crc = ~crc; len--; at++) crc = crc >> 8 ^ store->crc_table[(crc ^ *at) & 255];
    return ~crc;
}

static inline const char *reel_part(reel_bytes whole, uint64_t offset, uint64_t len, reel_bytes *part) {
    REEL_CHECK(offset <= whole.len && len <= whole.len - offset, "an offset points outside its region");
    *part = (reel_bytes){whole.at + offset, len};
    return NULL;
}

static inline const char *reel_region(const reel *store, const uint8_t *at, reel_bytes *region) {
    uint64_t offset = reel_uint(at, 8) - (uint64_t)(store->body.at - store->file.at), len = reel_uint(at + 8, 8);
    return reel_part(store->body, len ? offset : 0, len, region);
}

/* Checks the pages that hold some bytes of the body. */
static inline const char *reel_verify(const reel *store, reel_bytes bytes) {
    uint64_t start = (uint64_t)(bytes.at - store->body.at);
    for (uint64_t page = start / REEL_PAGE; bytes.len && page * REEL_PAGE < start + bytes.len; page++) {
        uint32_t crc = reel_crc(store, 0, store->body.at + page * REEL_PAGE, REEL_PAGE);
        REEL_CHECK(crc == reel_uint(store->body.at + store->body.len + 4 * page, 4), "a page is damaged");
    }
    return NULL;
}

/* Reads `count` verified u64 at `offset` of a region. */
static inline const char *reel_words(const reel *store, reel_bytes region, uint64_t offset, uint64_t count,
                                     uint64_t *words) {
    REEL_TRY(reel_part(region, offset, 8 * count, &region));
    REEL_TRY(reel_verify(store, region));
    for (uint64_t i = 0; i < count; i++) words[i] = reel_uint(region.at + 8 * i, 8);
    return NULL;
}

static inline const char *reel_open(reel *store, const void *bytes, uint64_t size) {
    const uint8_t *file = bytes, zeros[4] = {0};
    REEL_CHECK(size >= 8 && !memcmp(file, "\x89REL\r\n\x1a\n", 8), "not a .reel file");
    REEL_CHECK(size >= 256, "the file is truncated");
    REEL_CHECK(reel_uint(file + 8, 4) <= 1, "the file needs a newer reader");
    *store = (reel){.file = {file, size}, .header_len = reel_uint(file + 24, 4), .entry_len = reel_uint(file + 28, 4),
                    .fields = reel_uint(file + 32, 4), .samples = reel_uint(file + 40, 8), .fingerprint = file + 104};
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        store->crc_table[byte] = crc;
    }
    uint64_t names = store->header_len + store->fields * store->entry_len, names_len = reel_uint(file + 36, 4);
    REEL_CHECK(file[8] == 1 && store->header_len >= 256 && store->header_len <= REEL_PAGE && store->entry_len >= 256 &&
               store->entry_len <= REEL_PAGE && store->fields <= 65536 && names_len <= REEL_PAGE * store->fields,
               "the header is damaged");
    REEL_CHECK(!reel_part(store->file, names, names_len, &store->names), "the file is truncated");
    uint32_t crc = reel_crc(store, reel_crc(store, 0, file, 12), zeros, 4);
    crc = reel_crc(store, crc, file + 16, names + names_len - 16);
    REEL_CHECK(crc == reel_uint(file + 12, 4), "the header is damaged");
    REEL_CHECK(reel_uint(file + 16, 8) == 0, "the file needs a newer reader");
    REEL_CHECK(reel_uint(file + 48, 8) == size && store->samples <= size, "the file is truncated or too long");
    uint64_t start = reel_ceil(names + names_len, REEL_PAGE) * REEL_PAGE, end = reel_uint(file + 88, 8);
    REEL_CHECK(start <= end && end <= size && end % REEL_PAGE == 0 && size - end == (end - start) / REEL_PAGE * 4 &&
               size - end == reel_uint(file + 96, 8), "the checksums are misplaced");
    store->body = (reel_bytes){file + start, end - start};
    REEL_TRY(reel_region(store, file + 56, &store->key_order));
    return reel_region(store, file + 72, &store->attributes);
}

static inline const char *reel_field_at(const reel *store, uint64_t number, reel_field *field) {
    static const struct { char tag[9]; uint64_t size; } dtypes[] = {
        {"bool", 1}, {"u8", 1}, {"i8", 1}, {"u16", 2}, {"i16", 2}, {"u32", 4},
        {"i32", 4}, {"i64", 8}, {"f16", 2}, {"bf16", 2}, {"f32", 4}, {"f64", 8}};
    static const struct { char tag[9]; uint64_t least, most; } roles[] = {
        {"image", 3, 4}, {"mask", 2, 3}, {"tensor", 0, 8}, {"text", 1, 1}, {"category", 0, 0}};
    REEL_CHECK(number < store->fields, "there is no such field");
    const uint8_t *entry = store->file.at + store->header_len + number * store->entry_len;
    *field = (reel_field){.store = store, .ndim = reel_uint(entry + 40, 4), .row_len = reel_uint(entry + 48, 8)};
    REEL_TRY(reel_part(store->names, reel_uint(entry + 32, 4), reel_uint(entry + 36, 4), &field->name));
    int dtype = 0, role = 0, tiled = !memcmp(entry + 16, "tiled\0\0", 8);
    while (dtype < 12 && memcmp(entry, dtypes[dtype].tag, 8)) dtype++;
    while (role < 5 && memcmp(entry + 8, roles[role].tag, 8)) role++;
    field->readable = dtype < 12 && role < 5 && (tiled || !memcmp(entry + 16, "plain\0\0", 8)) &&
                      !memcmp(entry + 24, "raw\0\0\0\0", 8);
    if (!field->readable) return NULL;
    memcpy(field->dtype, entry, 8);
    memcpy(field->role, entry + 8, 8);
    field->size = dtypes[dtype].size;
    field->edge = tiled ? reel_uint(entry + 44, 4) : 0;
    REEL_CHECK(field->ndim >= roles[role].least && field->ndim <= roles[role].most, "the dimensions do not suit the role");
    REEL_CHECK(!tiled || (role < 2 && field->edge >= 1 && field->edge <= 4096), "the tiles are malformed");
    REEL_CHECK(!field->row_len || field->row_len >= 16 + 8 * field->ndim, "the index is malformed");
    for (uint64_t axis = 0; axis < field->ndim; axis++) field->dims[axis] = reel_uint(entry + 64 + 8 * axis, 8);
    REEL_TRY(reel_region(store, entry + 128, &field->data));
    REEL_TRY(reel_region(store, entry + 144, &field->index));
    REEL_TRY(reel_region(store, entry + 160, &field->value_table));
    return reel_region(store, entry + 176, &field->value_data);
}

static inline const char *reel_field_named(const reel *store, const char *name, reel_field *field) {
    for (uint64_t number = 0; number < store->fields; number++) {
        REEL_TRY(reel_field_at(store, number, field));
        if (field->name.len == strlen(name) && !memcmp(field->name.at, name, field->name.len))
            return field->readable ? NULL : "the field needs a newer reader";
    }
    return "there is no such field";
}

/* Finds a sample. Pass its stored bytes, or the part that you need, to reel_verify before you use them. */
static inline const char *reel_locate(const reel_field *field, uint64_t number, reel_sample *sample) {
    REEL_CHECK(field->readable, "the field needs a newer reader");
    REEL_CHECK(number < field->store->samples, "there is no such sample");
    uint64_t row[10] = {0}, *shape = row + 2, axis = 0;
    memcpy(shape, field->dims, sizeof field->dims);
    if (field->row_len)
        REEL_TRY(reel_words(field->store, field->index, reel_mul(number, field->row_len), 2 + field->ndim, row));
    *sample = (reel_sample){.present = row[0] != REEL_NONE, .stored = {field->data.at, 0}, .elements = 1};
    if (!sample->present) return NULL;
    memcpy(sample->shape, shape, sizeof sample->shape);
    for (uint64_t i = 0; i < field->ndim; i++) sample->elements = reel_mul(sample->elements, shape[i]);
    uint64_t stored = sample->elements, edge = field->edge;
    int image = !strcmp(field->role, "image");
    if (image || !strcmp(field->role, "mask")) {
        sample->frames = field->ndim == (image ? 4u : 3u) ? shape[axis++] : 1;
        sample->height = shape[axis];
        sample->width = shape[axis + 1];
        sample->channels = image ? shape[axis + 2] : 1;
    }
    if (edge) {
        sample->down = reel_ceil(sample->height, edge);
        sample->across = reel_ceil(sample->width, edge);
        stored = reel_mul(reel_mul(sample->frames, sample->down), reel_mul(sample->across, sample->channels));
        stored = reel_mul(stored, edge * edge);
    }
    stored = reel_mul(stored, field->size);
    REEL_CHECK(!field->row_len || row[1] == stored, "an index row is malformed");
    return reel_part(field->data, field->row_len ? row[0] : reel_mul(number, stored), stored, &sample->stored);
}

/* The bytes of element `i`, counted in C order and below sample->elements, whatever the layout. */
static inline const uint8_t *reel_element(const reel_field *field, const reel_sample *sample, uint64_t i) {
    uint64_t edge = field->edge;
    if (edge) {
        uint64_t pixel = i / sample->channels, row = pixel / sample->width;
        uint64_t x = pixel % sample->width, y = row % sample->height, t = row / sample->height;
        uint64_t tile = (t * sample->down + y / edge) * sample->across + x / edge;
        i = ((tile * edge + y % edge) * edge + x % edge) * sample->channels + i % sample->channels;
    }
    return sample->stored.at + i * field->size;
}

static inline int reel_is_float(const reel_field *field) { return strchr(field->dtype, 'f') != NULL; }

/* An element of a field that is not of floats. */
static inline int64_t reel_integer(const reel_field *field, const uint8_t *element) {
    uint64_t sign = field->dtype[0] == 'i' ? (uint64_t)1 << (8 * field->size - 1) : 0;
    return (int64_t)((reel_uint(element, field->size) ^ sign) - sign);
}

/* An element of any field. */
static inline double reel_number(const reel_field *field, const uint8_t *element) {
    if (!reel_is_float(field)) return (double)reel_integer(field, element);
    int width = 8 * (int)field->size, exponent_bits = width == 64 ? 11 : strcmp(field->dtype, "f16") ? 8 : 5;
    int fraction_bits = width - 1 - exponent_bits, top = (1 << exponent_bits) - 1;
    uint64_t bits = reel_uint(element, field->size), one = (uint64_t)1 << fraction_bits, fraction = bits % one;
    int exponent = (int)(bits >> fraction_bits) & top;
    double value = exponent == top ? (fraction ? NAN : INFINITY)
        : ldexp((double)(exponent ? one + fraction : fraction), (exponent ? exponent : 1) - top / 2 - fraction_bits);
    return bits >> (width - 1) ? -value : value;
}

/* The sample at `rank` in the key order, and the sign of its key's comparison with `key`. */
static inline const char *reel_ranked(const reel_field *keys, uint64_t rank, reel_bytes key, uint64_t *number,
                                      int *order) {
    reel_sample sample;
    REEL_TRY(reel_words(keys->store, keys->store->key_order, 8 * rank, 1, number));
    REEL_TRY(reel_locate(keys, *number, &sample));
    REEL_TRY(reel_verify(keys->store, sample.stored));
    uint64_t len = sample.stored.len;
    *order = memcmp(sample.stored.at, key.at, len < key.len ? len : key.len);
    if (!*order) *order = (len > key.len) - (len < key.len);
    return NULL;
}

/* The nth sample with this key, or REEL_NONE, given the field `key`. There is one for each split that has it. */
static inline const char *reel_find(const reel_field *keys, reel_bytes key, uint64_t nth, uint64_t *number) {
    uint64_t low = 0, high = keys->store->samples;
    int order = 1;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        REEL_TRY(reel_ranked(keys, middle, key, number, &order));
        if (order < 0) low = middle + 1; else high = middle;
    }
    int within = nth < keys->store->samples - low;
    if (within) REEL_TRY(reel_ranked(keys, low + nth, key, number, &order));
    if (!within || order) *number = REEL_NONE;
    return NULL;
}

/* A sample's value index, whose length is 0 if it has none, and how many values it lists. */
static inline const char *reel_value_index(const reel_field *mask, uint64_t number, reel_bytes *index,
                                           uint64_t *values) {
    uint64_t place[2] = {0, 0};
    if (mask->value_table.len) REEL_TRY(reel_words(mask->store, mask->value_table, reel_mul(number, 16), 2, place));
    REEL_TRY(reel_part(mask->value_data, place[0], place[1], index));
    *values = 0;
    return index->len ? reel_words(mask->store, *index, 0, 1, values) : NULL;
}

static inline const char *reel_value_at(const reel_field *mask, reel_bytes index, uint64_t v, reel_value *listed) {
    uint64_t words[4];
    REEL_TRY(reel_words(mask->store, index, 8 + 32 * v, 4, words));
    *listed = (reel_value){.value = (int64_t)words[0], .total = words[1]};
    return reel_part(index, words[2], reel_mul(words[3], 8), &listed->rows);
}

/* The frame, row and column of a listed value's nth pixel, found by reading one block. */
static inline const char *reel_nth_pixel(const reel_field *mask, const reel_sample *sample, const reel_value *listed,
                                         uint64_t n, uint64_t pixel[3]) {
    uint64_t low = 0, high = listed->rows.len / 8, row;
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        REEL_TRY(reel_words(mask->store, listed->rows, 8 * middle, 1, &row));
        if (row >> 26 <= n) low = middle; else high = middle;
    }
    REEL_TRY(reel_words(mask->store, listed->rows, 8 * low, 1, &row));
    REEL_CHECK(sample->stored.len && sample->frames, "the value index is malformed");
    uint64_t block = row % (1 << 26), left = n - (row >> 26), edge = mask->edge, area = sample->height * sample->width;
    uint64_t per_frame = edge ? sample->down * sample->across : reel_ceil(area, 4096), number = block % per_frame;
    uint64_t first = edge ? block * edge * edge : block / per_frame * area + number * 4096;
    uint64_t count = edge ? edge * edge : number + 1 < per_frame ? 4096 : area - number * 4096;
    reel_bytes bytes;
    REEL_TRY(reel_part(sample->stored, first * mask->size, count * mask->size, &bytes));
    REEL_TRY(reel_verify(mask->store, bytes));
    for (uint64_t i = 0; i < count; i++) {
        const uint8_t *element = bytes.at + i * mask->size;
        int equal = reel_is_float(mask) ? reel_number(mask, element) == (double)listed->value
                                        : reel_integer(mask, element) == listed->value;
        pixel[0] = block / per_frame;
        pixel[1] = edge ? number / sample->across * edge + i / edge : (number * 4096 + i) / sample->width;
        pixel[2] = edge ? number % sample->across * edge + i % edge : (number * 4096 + i) % sample->width;
        if (equal && pixel[1] < sample->height && pixel[2] < sample->width && left-- == 0) return NULL;
    }
    return "the value index is malformed";
}

#endif
