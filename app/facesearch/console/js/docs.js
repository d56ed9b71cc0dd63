// Initializes Swagger UI on /docs.

const EMPTY_VALUE_BY_MEDIA_TYPE = { "multipart/form-data": "", "application/json": null };

// Swagger UI generates and submits a sample value for an optional field that has no example, such as
// `classifier_id` 1 for an erasure or `retention_days` 1. An empty example prevents that.
function clearOptionalExamples(spec) {
  const operations = Object.values(spec.paths).flatMap(Object.values);
  const bodies = operations.flatMap((operation) =>
    Object.entries(operation.requestBody?.content ?? {}),
  );
  for (const [mediaType, { schema }] of bodies) {
    const model = spec.components.schemas[schema.$ref?.split("/").at(-1)];
    for (const [name, field] of Object.entries(model?.properties ?? {})) {
      const isOptional = !model.required?.includes(name) && !("default" in field);
      if (isOptional) field.examples ??= [EMPTY_VALUE_BY_MEDIA_TYPE[mediaType]];
    }
  }
  return spec;
}

const response = await fetch("/openapi.json");
SwaggerUIBundle({
  spec: clearOptionalExamples(await response.json()),
  dom_id: "#swagger-ui",
  deepLinking: true,
  defaultModelsExpandDepth: 0, // An expanded schema list makes typing slow.
  tryItOutEnabled: true,
  validatorUrl: null, // The default validator is an external service.
});
