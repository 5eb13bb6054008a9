# openapi.py adds the version, and the schemas that are generated from InspectionResult.
openapi: 3.1.0
info:
  title: flawgate
  description: Finds surface defects. Any status but 200 means that the part was not inspected.
security:
  - key: []
paths:
  /predict:
    post:
      summary: Inspect one image, or several.
      parameters:
        - name: threshold
          in: query
          description: Overrides the threshold of every class. `threshold.CLASS` overrides that of one class.
          schema: {type: number, minimum: 0.001, maximum: 1}
        - {name: serial, in: query, description: Identifies the part., schema: &tag {type: string, maxLength: 200}}
        - {name: station, in: query, schema: *tag}
        - {name: lot, in: query, schema: *tag}
        - name: pixel_format
          in: query
          description: With `width` and `height`, states that each image is a raw camera buffer.
          schema: {enum: [Mono8, Mono12, Mono16, RGB8]}
        - {name: width, in: query, schema: {type: integer, minimum: 1}}
        - {name: height, in: query, schema: {type: integer, minimum: 1}}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
          multipart/form-data:
            schema:
              type: object
              description: Each query parameter can also be a field.
              properties:
                image: {type: string, format: binary}
                images: {type: array, maxItems: 64, items: {type: string, format: binary}}
      responses:
        "200":
          description: A reply; for `images`, or for `image` given more than once, a list of them in order.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Reply"
                  - {type: array, items: {$ref: "#/components/schemas/Reply"}}
        "400": {$ref: "#/components/responses/Refused", description: An image is unreadable or an option invalid.}
        "401": {$ref: "#/components/responses/Refused", description: The key is missing or wrong.}
        "403": {$ref: "#/components/responses/Refused", description: "No key is set, and this is not loopback, or is another site."}
        "408": {$ref: "#/components/responses/Refused", description: The upload timed out.}
        "413": {$ref: "#/components/responses/Refused", description: "Too many bytes, pixels or images."}
        "422": {$ref: "#/components/responses/Refused", description: The frame check refused a frame.}
        "500": {$ref: "#/components/responses/Refused", description: The service failed.}
        "503": {$ref: "#/components/responses/Refused", description: Overloaded. See Retry-After.}
  /status:
    get:
      summary: The model in service, its device and precision, any problem, drift and alarms.
      responses:
        "200": {description: The state of the responding worker., content: {application/json: {}}}
  /models:
    get:
      summary: The registry's versions, with their verdicts and scores.
      responses:
        "200": {description: The versions and the champion., content: {application/json: {}}}
  /models/{version}/reports/{number}:
    get:
      summary: The report that was stored with one gate record.
      parameters:
        - {name: version, in: path, required: true, schema: {type: string}}
        - {name: number, in: path, required: true, schema: {type: integer}}
      responses:
        "200": {description: The report., content: {text/html: {}}}
  /shadow:
    get:
      summary: The latest shadow trial.
      responses:
        "200": {description: Its state and its evidence., content: {application/json: {}}}
  /metrics:
    get:
      summary: Prometheus metrics.
      responses:
        "200": {description: Aggregated over all workers., content: {text/plain: {}}}
  /livez:
    get:
      summary: Liveness probe.
      security: []
      responses:
        "200": {description: A worker is running.}
  /readyz:
    get:
      summary: Readiness probe.
      security: []
      responses:
        "200": {description: A verified model is loaded.}
components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: "FLAWGATE_API_KEY, where the service has one."}
  responses:
    Refused:
      description: The part was not inspected.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error: {type: string}
              reason: {type: string, description: "A code, where an image caused the error."}
              inspection_id: {type: string, description: The row of that image in the inspection log.}
