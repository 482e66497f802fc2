/* Preloaded, this makes any OpenBLAS behave as the OpenMP build does: a product is spoilt unless
 * its own thread has asked OpenMP for one thread. */
#include <cblas.h>
#include <dlfcn.h>

static _Thread_local int threads;

void omp_set_num_threads(int count);

void omp_set_num_threads(int count)
{
    threads = count;
}

int openblas_get_parallel(void)
{
    return OPENBLAS_OPENMP;
}

void cblas_sgemm(enum CBLAS_ORDER order, enum CBLAS_TRANSPOSE a_form, enum CBLAS_TRANSPOSE b_form,
                 blasint m, blasint n, blasint k, float alpha, const float *a, blasint a_stride,
                 const float *b, blasint b_stride, float beta, float *c, blasint c_stride)
{
    __typeof__(cblas_sgemm) *real = (__typeof__(cblas_sgemm) *)dlsym(RTLD_NEXT, "cblas_sgemm");
    real(order, a_form, b_form, m, n, k, threads == 1 ? alpha : 2 * alpha, a, a_stride, b, b_stride,
         beta, c, c_stride);
}
