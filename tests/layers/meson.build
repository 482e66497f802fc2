suites += {
  'layers': files('fp8.c', 'layouts.c', 'linear.c', 'views.c'),
}
