# The paths of inspection_routes.py, which openapi.py merges into the document.
x-shared:
  - &id {name: inspection_id, in: path, required: true, schema: {type: string}}
  - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000}}
  - &filters
    name: filters
    in: query
    style: form
    explode: true
    schema:
      type: object
      properties:
        serial: {type: string}
        station: {type: string}
        lot: {type: string}
        model: {type: string}
        class: {type: string}
        disposition: {type: string, description: "pass, review, fail or invalid. Commas separate several."}
        since: {type: string, description: "Inclusive. ISO 8601, or an age such as 15m, 8h or 7d."}
        until: {type: string, description: Exclusive.}
  - &errors
    "400": {$ref: "#/components/responses/Refused", description: A parameter is unknown or invalid.}
    "401": {$ref: "#/components/responses/Refused", description: The key is missing or wrong.}
    "404": {$ref: "#/components/responses/Refused", description: "No such row or image, or the log is disabled."}
    "503": {$ref: "#/components/responses/Refused", description: The database is unavailable.}
paths:
  /inspections:
    get:
      summary: Search the inspection log.
      parameters:
        - *filters
        - *limit
        - {name: before, in: query, description: The id that ended the previous page., schema: {type: string}}
        - {name: after, in: query, description: "A row's cursor, for the rows since.", schema: {type: integer}}
      responses:
        <<: *errors
        "200": {description: "Rows, newest first, or in commit order with `after`.", content: {application/json: {}}}
  /inspections/latest:
    get:
      summary: The newest inspection, over all workers.
      parameters: [*filters]
      responses:
        <<: *errors
        "200": {description: "A row, or null.", content: {application/json: {}}}
  /inspections/summary:
    get:
      summary: Counts by disposition, class, reason and station.
      parameters:
        - *filters
        - {name: bucket_minutes, in: query, description: Also count each interval., schema: {type: integer, minimum: 1}}
      responses:
        <<: *errors
        "200": {description: The counts., content: {application/json: {}}}
  /inspections/export:
    get:
      summary: Download inspections, oldest first.
      parameters:
        - *filters
        - {name: format, in: query, schema: {enum: [csv, jsonl], default: csv}}
      responses:
        <<: *errors
        "200": {description: The file., content: {text/csv: {}, application/jsonl: {}}}
  /inspections/{inspection_id}:
    get:
      summary: One inspection.
      parameters: [*id]
      responses:
        <<: *errors
        "200": {description: The row., content: {application/json: {}}}
  /inspections/{inspection_id}/image:
    get:
      summary: An inspection's image.
      parameters:
        - *id
        - {name: size, in: query, schema: {type: integer, minimum: 16, maximum: 4096, default: 1600}}
        - {name: original, in: query, description: Download the camera's file., schema: {type: boolean}}
      responses:
        <<: *errors
        "200": {description: The image., content: {image/jpeg: {}, application/octet-stream: {}}}
        "422": {$ref: "#/components/responses/Refused", description: The frame cannot be decoded.}
  /reviews:
    get:
      summary: The review queue.
      parameters: [*limit]
      responses:
        <<: *errors
        "200": {description: "The number `pending`, and the first `items`.", content: {application/json: {}}}
  /reviews/{inspection_id}:
    post:
      summary: Record a person's decision, and add the frame to the relabel pool.
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [decision]
              additionalProperties: false
              properties:
                decision: {enum: [pass, fail]}
                reviewer: {type: [string, "null"], maxLength: 200}
                replace: {type: boolean, description: Change an earlier decision.}
      responses:
        <<: *errors
        "200": {description: "The row, and `relabel`.", content: {application/json: {}}}
        "409": {$ref: "#/components/responses/Refused", description: It has the other decision.}
