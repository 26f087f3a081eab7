/* Runs a model from C, unchanged or rewritten, whose input x and output y are 1x4x6. The one line
 * that armnorm needs is RegisterCustomOpsLibrary_V2.
 *
 *     make lib
 *     cc -I ONNXRUNTIME/include examples/ort/run_model.c -L ONNXRUNTIME/lib -lonnxruntime
 *     ./a.out tests/stored/rewritten.onnx build/libarmnorm/native/libarmnorm.so
 */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: %s MODEL LIBARMNORM\n", argv[0]), 2;
    ort = OrtGetApiBase()->GetApi(17);
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "example", &environment));
    check(ort->CreateSessionOptions(&options));
    check(ort->RegisterCustomOpsLibrary_V2(options, argv[2]));
    check(ort->CreateSession(environment, argv[1], options, &session));

    enum { COUNT = 4 * 6 };
    const int64_t shape[] = {1, 4, 6};
    float x[COUNT], *y;
    for (int i = 0; i < COUNT; i++) x[i] = (float)(i * i % 17);
    OrtMemoryInfo *memory;
    OrtValue *input, *output = NULL;
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
    check(ort->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, shape, 3,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){input}, 1,
                   (const char *[]){"y"}, 1, &output));
    check(ort->GetTensorMutableData(output, (void **)&y));
    for (int i = 0; i < COUNT; i++) printf("%.6f%c", y[i], i % 6 == 5 ? '\n' : ' ');

    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseMemoryInfo(memory);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
}
