/* Preloaded, this makes any OpenBLAS behave as the OpenMP build does: a product is spoilt unless
 * its own thread has asked OpenMP for one thread. */
#include <dlfcn.h>

enum { OPENMP_BUILD = 2 };

static _Thread_local int threads;

void omp_set_num_threads(int count);
int openblas_get_parallel(void);

typedef void sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                   const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                   int c_stride);
sgemm cblas_sgemm;

void omp_set_num_threads(int count)
{
    threads = count;
}

int openblas_get_parallel(void)
{
    return OPENMP_BUILD;
}

void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                 int c_stride)
{
    sgemm *real = (sgemm *)dlsym(RTLD_NEXT, "cblas_sgemm");
    real(order, a_form, b_form, m, n, k, threads == 1 ? alpha : 2 * alpha, a, a_stride, b, b_stride,
         beta, c, c_stride);
}
