// The passes through a stack of layers. Layer i reads map i and writes map i + 1.
//
// `weights` and `gradients` hold a w and a b for each convolution. The maps lie in a workspace of
// `workspace_bytes`, which the caller keeps between calls.

#include <stdlib.h>

#include "arithmetic.h"

typedef struct {
    const Layer *layers;
    int32_t depth;
    int32_t images;
} Stack;

static size_t pixels_in(const Stack *stack, Shape shape) {
    return (size_t)stack->images * shape.height * shape.width;
}

// Takes the next bytes of some memory, of which `used` are taken.
static void *reserve(void *memory, size_t *used, size_t bytes) {
    size_t start = *used;
    *used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    return memory ? (char *)memory + start : NULL;
}

// Returns the bytes that the maps take. With `share`, pixels may share rows.
static size_t lay_out(const Stack *stack, float *x, void *workspace, int share, Map *maps) {
    size_t used = 0;
    Shape input = stack->layers[0].input;
    maps[0] = (Map){
        .shape = input, .values = x, .changed = reserve(workspace, &used, pixels_in(stack, input))};
    for (int i = 0; i < stack->depth; i++) {
        Map *map = &maps[i + 1];
        map->shape = stack->layers[i].output;
        size_t pixels = pixels_in(stack, map->shape);
        map->values = reserve(workspace, &used, pixels * map->shape.channels * sizeof(float));
        map->rows = share ? reserve(workspace, &used, pixels * sizeof(int32_t)) : NULL;
        map->changed = reserve(workspace, &used, pixels);
        map->computed = reserve(workspace, &used, (pixels + 1) * sizeof(Pixel));
        map->count = reserve(workspace, &used, sizeof(int32_t));
    }
    return used;
}

size_t workspace_bytes(const Stack *stack) {
    Map maps[stack->depth + 1];
    return lay_out(stack, NULL, NULL, 1, maps) + ALIGNMENT;
}

static void compute_layers(const Stack *stack, const Map *maps, float *const *weights, float *y) {
    for (int i = 0; i < stack->depth; i++) {
        const Layer *layer = &stack->layers[i];
        const Map *output = &maps[i + 1];
        find_changes(layer, stack->images, &maps[i], output);
        if (output->rows) share_rows(stack->images, output);
        if (layer->kind == CONVOLUTION) {
            const Map *skipped = layer->skip ? output - layer->skip : NULL;
            convolve(layer, &maps[i], skipped, weights[0], weights[1], output);
            weights += 2;
        } else {
            take_maxima(layer, &maps[i], output);
        }
    }
    const Map *last = &maps[stack->depth];
    int channels = last->shape.channels;
    for (size_t pixel = 0; pixel < pixels_in(stack, last->shape); pixel++) {
        const float *values = values_at(last, last->rows ? last->rows[pixel] : (int)pixel);
        memcpy(y + pixel * channels, values, channels * sizeof(float));
    }
}

// Compares each image with the one before it. The workspace is then ready for `backward`.
void forward(const Stack *stack, float *x, float *const *weights, float *y, void *workspace) {
    Map maps[stack->depth + 1];
    lay_out(stack, x, workspace, 1, maps);
    Shape shape = maps[0].shape;
    memset(maps[0].changed, 1, shape.height * shape.width);
    for (int line = shape.height; line < stack->images * shape.height; line++) {
        const float *values = values_at(&maps[0], line * shape.width);
        const float *before = values_at(&maps[0], (line - shape.height) * shape.width);
        compare_line(shape, values, before, maps[0].changed + line * shape.width);
    }
    compute_layers(stack, maps, weights, y);
}

// Makes `remembered` a copy of the weights. Returns whether they differ from what it held.
static int remember_weights(const Stack *stack, float *const *weights, float *remembered) {
    int differ = 0;
    for (const Layer *layer = stack->layers; layer < stack->layers + stack->depth; layer++) {
        if (layer->kind != CONVOLUTION) continue;
        size_t outputs = layer->output.channels;
        size_t sizes[] = {places_of(layer) * layer->input.channels * outputs, outputs};
        for (int i = 0; i < 2; i++) {
            differ = differ || memcmp(remembered, *weights, sizes[i] * sizeof(float));
            if (differ) memcpy(remembered, *weights, sizes[i] * sizeof(float));
            remembered += sizes[i];
            weights++;
        }
    }
    return differ;
}

// Compares the images with the previous call's. Before the first call, the last three arguments
// are zeros, which is what zero weights make of zero images.
void act(const Stack *stack, const float *x, float *const *weights, float *y, void *workspace,
         float *remembered_x, float *remembered_weights) {
    Map maps[stack->depth + 1];
    lay_out(stack, remembered_x, aligned(workspace), 0, maps);
    Shape shape = maps[0].shape;
    size_t line_size = shape.width * shape.channels;
    for (int line = 0; line < stack->images * shape.height; line++) {
        const float *values = x + line * line_size;
        float *before = remembered_x + line * line_size;
        if (compare_line(shape, values, before, maps[0].changed + line * shape.width))
            memcpy(before, values, line_size * sizeof(float));
    }
    if (remember_weights(stack, weights, remembered_weights))
        memset(maps[0].changed, 1, pixels_in(stack, shape));
    compute_layers(stack, maps, weights, y);
}

// Adds the gradient of each computed pixel of `output` to that pixel's row in another map.
static void pass_to(const Map *map, float *d_map, const Map *output, const float *d_output) {
    size_t channels = output->shape.channels;
    for (int i = 0; i < *output->count; i++) {
        int row = row_of(map, output->computed[i]);
        add_to(d_map + row * channels, d_output + i * channels, channels);
    }
}

static size_t size_of(const Map *map) { return (size_t)*map->count * map->shape.channels; }

// Writes the weights' gradients. Returns 0, or 1 if there is no memory for it.
int backward(const Stack *stack, float *x, float *const *weights, const float *dy, void *workspace,
             float *const *gradients) {
    Map maps[stack->depth + 1];
    lay_out(stack, x, workspace, 1, maps);
    size_t most_weights = 0;
    size_t total = 0;
    int arrays = 0;
    for (int i = 0; i < stack->depth; i++) {
        const Layer *layer = &stack->layers[i];
        size_t size = (size_t)places_of(layer) * layer->input.channels * layer->output.channels;
        if (size > most_weights) most_weights = size;
        if (layer->kind == CONVOLUTION) arrays += 2;
        total += size_of(&maps[i + 1]);
    }
    void *room = calloc((most_weights + total) * sizeof(float) + ALIGNMENT, 1);
    if (!room) return 1;
    size_t used = 0;
    float *transposed = reserve(aligned(room), &used, most_weights * sizeof(float));
    float *d_maps[stack->depth + 1];
    for (int i = 1; i <= stack->depth; i++)
        d_maps[i] = reserve(aligned(room), &used, size_of(&maps[i]) * sizeof(float));

    const Map *last = &maps[stack->depth];
    size_t channels = last->shape.channels;
    for (size_t pixel = 0; pixel < pixels_in(stack, last->shape); pixel++)
        add_to(d_maps[stack->depth] + last->rows[pixel] * channels, dy + pixel * channels,
               channels);

    for (int i = stack->depth - 1; i >= 0; i--) {
        const Layer *layer = &stack->layers[i];
        const Map *output = &maps[i + 1];
        float *restrict d_output = d_maps[i + 1];
        if (layer->skip)
            pass_to(output - layer->skip, d_maps[i + 1 - layer->skip], output, d_output);
        if (layer->relu || layer->kind == RELU)
            for (size_t j = 0; j < size_of(output); j++)
                d_output[j] = output->values[j] > 0 ? d_output[j] : 0;
        if (layer->kind != CONVOLUTION) {
            maxima_gradient(layer, &maps[i], output, d_output, d_maps[i]);
            continue;
        }
        arrays -= 2;
        weight_gradient(layer, &maps[i], output, d_output, gradients[arrays],
                        gradients[arrays + 1]);
        if (i)
            input_gradient(layer, &maps[i], output, weights[arrays], transposed, d_output,
                           d_maps[i]);
    }
    free(room);
    return 0;
}
