// The inputs and outputs of layers, and which of their pixels have changed.

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CONVOLUTION, MAX_POOL, RELU };  // In the order of `stacks.Kind`.
enum { PADDING = -1 };                 // In place of a row, for what lies outside the image.

typedef struct {
    int32_t height, width, channels;
} Shape;

// The same fields as `_Layer` in passes.py.
typedef struct {
    int32_t kind;
    int32_t relu;  // Whether a convolution ends with one.
    int32_t skip;  // If not 0, a convolution adds the output of the layer that many before it.
    Shape input, output;
    int32_t size_y, size_x, stride_y, stride_x;
    int32_t top, left;  // The padding.
} Layer;

typedef struct {
    int32_t image, y, x;
} Pixel;

// A batch of feature maps. Pixels that are known to be equal share a row of `values`.
typedef struct {
    Shape shape;
    float *values;     // [rows, channels]
    int32_t *rows;     // [images, height, width]: each pixel's row. NULL if each has its own.
    uint8_t *changed;  // [images, height, width]
    Pixel *computed;   // The pixels that changed, in order.
    int32_t *count;    // How many they are.
} Map;

static inline int places_of(const Layer *layer) { return layer->size_y * layer->size_x; }

static inline int row_of(const Map *map, Pixel pixel) {
    int number = (pixel.image * map->shape.height + pixel.y) * map->shape.width + pixel.x;
    return map->rows ? map->rows[number] : number;
}

static inline float *values_at(const Map *map, int row) {
    return map->values + (size_t)row * map->shape.channels;
}

// Writes the input's row for each place in the patch of an output pixel.
static inline void find_patch(const Layer *layer, const Map *input, Pixel pixel, int *rows) {
    int top = pixel.y * layer->stride_y - layer->top;
    int left = pixel.x * layer->stride_x - layer->left;
    for (int y = top; y < top + layer->size_y; y++) {
        for (int x = left; x < left + layer->size_x; x++) {
            int inside = 0 <= y && y < input->shape.height && 0 <= x && x < input->shape.width;
            *rows++ = inside ? row_of(input, (Pixel){pixel.image, y, x}) : PADDING;
        }
    }
}

// Marks the pixels of one line of an image that differ in any bit. Returns whether one does.
static int compare_line(Shape shape, const float *line, const float *other, uint8_t *changed) {
    if (!memcmp(line, other, sizeof(float) * shape.width * shape.channels)) {
        memset(changed, 0, shape.width);
        return 0;
    }
    for (int x = 0; x < shape.width; x++) {
        int first = x * shape.channels;
        changed[x] = memcmp(line + first, other + first, sizeof(float) * shape.channels) != 0;
    }
    return 1;
}

// Marks the pixels in one line of the output whose patch holds a pixel that has changed.
static void spread_to_line(const Layer *layer, const uint8_t *image, int y,
                           uint8_t *restrict line) {
    const Layer window = *layer;  // A copy, which the compiler knows that no byte below overwrites.
    uint8_t columns[window.left + window.input.width + window.size_x];
    memset(columns, 0, sizeof columns);
    int top = y * window.stride_y - window.top;
    for (int source = top; source < top + window.size_y; source++) {
        if (source < 0 || source >= window.input.height) continue;
        for (int x = 0; x < window.input.width; x++)
            columns[window.left + x] |= image[source * window.input.width + x];
    }
    memset(line, 0, window.output.width);
    if (!memchr(columns, 1, sizeof columns)) return;
    for (int place = 0; place < window.size_x; place++)
        for (int x = 0; x < window.output.width; x++)
            line[x] |= columns[x * window.stride_x + place];
}

// Lists the output's pixels that must be computed.
static void find_changes(const Layer *layer, int images, const Map *input, const Map *output) {
    const Shape shape = output->shape;
    int count = 0;
    for (int image = 0; image < images; image++) {
        const uint8_t *before = input->changed + image * input->shape.height * input->shape.width;
        for (int y = 0; y < shape.height; y++) {
            uint8_t *line = output->changed + (image * shape.height + y) * shape.width;
            spread_to_line(layer, before, y, line);
            if (!memchr(line, 1, shape.width)) continue;
            for (int x = 0; x < shape.width; x++) {
                output->computed[count] = (Pixel){image, y, x};
                count += line[x];  // It is 0 or 1. A branch would often be mispredicted.
            }
        }
    }
    *output->count = count;
}

// Gives each pixel that changed the next row. Any other shares the row of the image before it.
static void share_rows(int images, const Map *map) {
    size_t area = map->shape.height * map->shape.width;
    int row = 0;
    for (int image = 0; image < images; image++) {
        int32_t *rows = map->rows + image * area;
        if (image) memcpy(rows, rows - area, area * sizeof *rows);
        for (; row < *map->count && map->computed[row].image == image; row++)
            rows[map->computed[row].y * map->shape.width + map->computed[row].x] = row;
    }
}
